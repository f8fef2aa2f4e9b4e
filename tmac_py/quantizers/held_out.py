"""Scores the result on text that the method has not seen, and refuses a model that has been ruined."""

from dataclasses import dataclass
from pathlib import Path

import torch

from tmac_py.base.errors import RuinedError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.model_file import open_gguf
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.predictions import Predictions, block_predictions, file_predictions
from tmac_py.nn.scoring import score
from tmac_py.quantizers.calibration import Text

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


@torch.no_grad()
def checked_score(result: Path, original: Checkpoint, text: Text, device: torch.device) -> HeldOut:
    """A GGUF is scored on llama.cpp's own kernels, which most users have. They round activations more than tmac's."""
    windows = text.held_out

    def in_torch(checkpoint: Checkpoint) -> Predictions:
        return block_predictions(Blocks(checkpoint, windows.shape[1], device), windows, "Scoring")

    quantized = in_torch(Checkpoint(result)) if result.is_dir() else file_predictions(open_gguf(result), windows)
    _, divergences = score({"float": in_torch(original), "quantized": quantized}, windows, allow_nan=True)
    found = divergences["float", "quantized"]
    if not found.kl_divergence <= RUINED:  # or NaN
        raise RuinedError(
            "The model is ruined, so nothing was written: its KL divergence from the float model is "
            f"{found.kl_divergence:.3g}, and the two choose the same next token {found.top1_agreement:.0%} of the time",
            "Give it more bits or a better method; --no-check writes it all the same",
        )
    return HeldOut(found.kl_divergence, found.top1_agreement, windows[:, 1:].numel(), text.held_out_from)
