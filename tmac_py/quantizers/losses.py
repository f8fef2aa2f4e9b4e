"""What the whole quantized model is trained on. A loss takes a turn's number, and its window's last hidden state."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tmac_py.nn.blocks import LOGITS_AT_ONCE, Blocks

_TAUGHT_AT_ONCE = 32  # windows, for each of which the float model need not be read again


@dataclass
class NextToken:
    blocks: Blocks
    head: nn.Module
    """The quantized model's."""
    windows: Tensor
    order: Tensor
    """The window of each turn."""

    def __call__(self, turn: int, hidden: Tensor) -> Tensor:
        tokens = self.windows[self.order[turn], 1:].to(hidden.device)
        return nn.functional.cross_entropy(self.blocks.logits(hidden[:-1], self.head), tokens)


class Distillation(NextToken):
    """The KL divergence from the float model."""

    _taught: tuple[int, Tensor] | None = None

    @torch.no_grad()
    def _exact_hidden(self, turn: int) -> Tensor:
        first = turn - turn % _TAUGHT_AT_ONCE
        if self._taught is None or self._taught[0] != first:
            windows = self.windows[self.order[first : first + _TAUGHT_AT_ONCE]]
            self._taught = first, self.blocks.last_hidden(windows, "Running the float model")
        return self._taught[1][turn - first]

    def __call__(self, turn: int, hidden: Tensor) -> Tensor:
        parts = (torch.split(x, LOGITS_AT_ONCE) for x in (hidden, self._exact_hidden(turn)))
        total = hidden.new_zeros(())
        for own, exact in zip(*parts, strict=True):
            with torch.no_grad():
                expected = self.blocks.logits(exact).log_softmax(-1)
            found = self.blocks.logits(own, self.head).log_softmax(-1)
            total = total + nn.functional.kl_div(found, expected, reduction="sum", log_target=True)
        return total / len(hidden)
