"""The windows of tokens that a method learns from, and those that it never sees, on which the result is scored."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from tmac_py.base.progress import note
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import vocabulary_size
from tmac_py.nn.tokens import text_windows, token_id, tokens_of
from tmac_py.quantizers.recipe import MAX_WINDOWS, Recipe
from tmac_py.quantizers.sampling import sampled_windows
from tmac_py.quantizers.workspace import Workspace
from tmac_py.witness.probes import PASSAGE

_SAMPLES = "samples"
_HELD_OUT = 4  # windows, and at most an eighth of the text


@dataclass(frozen=True, slots=True)
class Text:
    windows: Tensor
    held_out: Tensor
    held_out_from: str


def shuffled_windows(checkpoint: Checkpoint, text: Path, context: int, seed: int) -> Tensor:
    windows = text_windows(checkpoint, text, context)
    return windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(seed))]


def _passage(checkpoint: Checkpoint, context: int) -> Tensor:
    first = [token] if (token := token_id(checkpoint, "bos")) is not None else []
    known = [token for token in tokens_of(checkpoint, PASSAGE) if token < vocabulary_size(checkpoint)]
    return torch.tensor([first + known])[:, :context]


def given_text(checkpoint: Checkpoint, calibration: str | Path | None, recipe: Recipe) -> Text:
    windows = torch.empty((0, recipe.context), dtype=torch.long)
    if calibration is not None:
        windows = shuffled_windows(checkpoint, Path(calibration).expanduser(), recipe.context, recipe.seed)
    kept = len(windows) - min(_HELD_OUT, len(windows) // 8)
    calibrating = windows[: 0 if recipe.method == "rtn" else kept]
    if 0 < len(calibrating) < (wanted := math.ceil(recipe.windows * (1 - recipe.own_text))):
        note(f"{calibration} fills only {kept} of the {wanted} windows; more text would calibrate better")
    if kept < len(windows):
        return Text(calibrating, windows[kept:], "the calibration text")
    return Text(calibrating, _passage(checkpoint, recipe.context), "a passage of tmac's")


def own_windows(given: int, recipe: Recipe) -> Tensor:
    """A mask of the windows that the model samples. They are spread evenly among the given ones, while those last."""
    if recipe.method == "rtn" or not (share := recipe.own_text if given else 1):
        return torch.zeros(given, dtype=torch.bool)
    unseen = recipe.end_to_end_steps * recipe.batch
    is_own = (torch.arange(min(recipe.windows + unseen, MAX_WINDOWS) + 1).double() * share).floor().diff().bool()
    return is_own[(~is_own).cumsum(0) <= given]


def with_own_text(given: Text, checkpoint: Checkpoint, recipe: Recipe, work: Workspace, device: torch.device) -> Text:
    if not (is_own := own_windows(len(given.windows), recipe)).any():
        return given
    count, spare = int(is_own.sum()), 0 if len(given.windows) else _HELD_OUT
    if not work.has(_SAMPLES) and work.processes.is_rank_zero:
        sampled = sampled_windows(checkpoint, count + spare, recipe.context, recipe.seed, device)
        work.save(_SAMPLES, {"tokens": sampled.numpy()})
    text, sampled = given.windows.new_empty((len(is_own), recipe.context)), torch.tensor(work.load(_SAMPLES)["tokens"])
    text[~is_own], text[is_own] = given.windows[: len(is_own) - count], sampled[:count]
    if spare:
        return Text(text, sampled[count:], "the model's own text")
    return Text(text, given.held_out, given.held_out_from)
