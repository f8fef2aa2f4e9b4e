"""Scores the result on text that the method has not seen, and refuses a model that has been ruined."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from tmac_py.base.errors import RuinedError
from tmac_py.base.progress import working
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.host import host_isa
from tmac_py.formats.model_file import open_gguf
from tmac_py.llama_run.logits import window_logits
from tmac_py.nn.blocks import Blocks
from tmac_py.quantizers.calibration import Text
from tmac_py.values.tuning import ALL_ON_GGML

RUINED = 3.0  # nats; a working model at 2 bits has about 1
_MEANINGS = {
    0.02: "It is hard to tell from the float model",
    0.1: "That is a small loss, as is usual at 4 bits",
    0.4: "That is a clear loss: expect more mistakes",
    RUINED: "That is a heavy loss: read its answers before you ship it",
}


@dataclass(frozen=True, slots=True)
class HeldOut:
    kl_divergence: float
    top1_agreement: float
    tokens: int
    text: str

    def __str__(self) -> str:
        meaning = next(words for bound, words in _MEANINGS.items() if self.kl_divergence <= bound)
        return (
            f"Its KL divergence from the float model is {self.kl_divergence:.3g}, on {self.tokens} tokens held out "
            f"from {self.text}.\n{meaning}. The two choose the same next token {self.top1_agreement:.0%} of the time."
        )


def _logits(checkpoint: Checkpoint, windows: Tensor, device: torch.device) -> Iterable[Tensor]:
    blocks = Blocks(checkpoint, windows.shape[1], device)
    return (blocks.logits(window[:-1]).cpu() for window in blocks.last_hidden(windows, "Scoring"))


@torch.no_grad()
def checked_score(result: Path, original: Checkpoint, text: Text, device: torch.device) -> HeldOut:
    """A GGUF runs on llama.cpp's own kernels, as for most who get it. They round activations more than tmac's do."""
    windows, kl, same = text.held_out, 0.0, 0
    if result.is_dir():
        logits = _logits(Checkpoint(result), windows, device)
    else:
        kernels = kernels_for(host_isa(), (), ALL_ON_GGML)
        logits = map(torch.tensor, window_logits(open_gguf(result), windows.numpy(), ALL_ON_GGML, kernels))
    with working("Scoring"):
        for pair in zip(_logits(original, windows, device), logits, strict=True):
            exact, found = (x.log_softmax(-1) for x in pair)
            kl += float(((exact - found) * exact.exp()).sum())
            same += int((exact.argmax(-1) == found.argmax(-1)).sum())
    count = windows[:, 1:].numel()
    if not kl / count <= RUINED:
        raise RuinedError(
            f"The model is ruined, so nothing was written: its KL divergence from the float model is {kl / count:.3g}, "
            f"and the two choose the same next token {same / count:.0%} of the time",
            "Give it more bits or a better method; --no-check writes it all the same",
        )
    return HeldOut(max(kl, 0) / count, same / count, count, text.held_out_from)
