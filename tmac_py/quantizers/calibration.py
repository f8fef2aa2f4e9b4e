"""The windows of tokens that a method learns from: the user's text, and text that the model writes itself."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar, note
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.nn.blocks import physical_memory
from tmac_py.nn.skeleton import dequantized_linear, filled_model
from tmac_py.nn.tokens import check_context, text_windows, token_id
from tmac_py.quantizers.recipe import MAX_WINDOWS, Recipe
from tmac_py.quantizers.workspace import Workspace

_SAMPLES = "samples"
_WITHOUT_SAMPLING = "Give a text with --calibration, and --own-text 0"
_CACHE_BYTES = 1 << 30  # of keys and values, for the windows that are sampled together


def shuffled_windows(checkpoint: Checkpoint, text: Path, context: int, seed: int) -> Tensor:
    windows = text_windows(checkpoint, text, context)
    return windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(seed))]


def _sampling_dtype(checkpoint: Checkpoint, device: torch.device) -> torch.dtype:
    """Sampling is the one step that needs every block at once."""
    weights = sum(torch.Size(stored.shape).numel() for stored in checkpoint.store.index.values())
    memory = physical_memory()
    if 3 * weights > memory:
        raise InputError(
            f"Sampling text needs the whole model in memory, {2 * weights / 2**30:.0f} GiB of it",
            _WITHOUT_SAMPLING,
        )
    return torch.float32 if device.type == "cpu" and 8 * weights < memory else torch.bfloat16


@torch.no_grad()
def sampled_windows(checkpoint: Checkpoint, count: int, context: int, seed: int, device: torch.device) -> Tensor:
    """From the model's unaltered distribution, and on past the end of each of its documents."""
    check_context(checkpoint, context)
    starts = [token for role in ("bos", "eos") if (token := token_id(checkpoint, role)) is not None]
    if not starts:
        raise InputError("config.json names no token to start sampling from", _WITHOUT_SAMPLING)
    model: Any = filled_model(checkpoint, dequantized_linear, _sampling_dtype(checkpoint, device)).to(device)
    config, batches = model.config, []
    heads = getattr(config, "num_attention_heads", 1)
    width = config.hidden_size // heads * (getattr(config, "num_key_value_heads", None) or heads)
    window_bytes = 2 * config.num_hidden_layers * width * context * model.dtype.itemsize
    model.generation_config.update(do_sample=True, top_k=0, max_new_tokens=context - 1, eos_token_id=None)
    model.config.eos_token_id = None

    def count_step(tokens: Tensor, scores: Tensor) -> Tensor:
        progress.update(len(tokens))
        return scores

    with torch.random.fork_rng(), bar("Sampling text", count * (context - 1), unit="token", leave=False) as progress:
        torch.manual_seed(seed)
        for first in torch.split(
            torch.full((count, 1), starts[0], device=device), max(1, _CACHE_BYTES // window_bytes)
        ):
            batches.append(model.generate(first, attention_mask=torch.ones_like(first), logits_processor=[count_step]))
    return torch.cat(batches).cpu()


def given_windows(checkpoint: Checkpoint, calibration: str | Path | None, recipe: Recipe) -> Tensor:
    if recipe.method == "rtn" or calibration is None:
        return torch.empty((0, recipe.context), dtype=torch.long)
    text = shuffled_windows(checkpoint, Path(calibration).expanduser(), recipe.context, recipe.seed)
    if len(text) < (wanted := math.ceil(recipe.windows * (1 - recipe.own_text))):
        note(f"{calibration} fills only {len(text)} of the {wanted} windows; more text would calibrate better")
    return text


def with_own_text(
    given: Tensor, checkpoint: Checkpoint, recipe: Recipe, work: Workspace, device: torch.device
) -> Tensor:
    """The model's own windows are spread evenly among the given ones, for as long as those last."""
    if not (share := recipe.own_text if len(given) else 1):
        return given
    unseen = recipe.training.end_to_end_steps * recipe.batch if recipe.method == "distill" else 0
    is_own = (torch.arange(min(recipe.windows + unseen, MAX_WINDOWS) + 1).double() * share).floor().diff().bool()
    is_own = is_own[(~is_own).cumsum(0) <= len(given)]
    text = given.new_empty((len(is_own), recipe.context))
    text[~is_own] = given[: int((~is_own).sum())]
    if count := int(is_own.sum()):
        if not work.has(_SAMPLES) and work.processes.is_first:
            sampled = sampled_windows(checkpoint, count, recipe.context, recipe.seed, device)
            work.save(_SAMPLES, {"tokens": sampled.numpy()})
        text[is_own] = torch.tensor(work.load(_SAMPLES)["tokens"])
    return text
