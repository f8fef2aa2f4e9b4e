"""The losses of end-to-end training. Each takes an iteration's number, and its window's last hidden state."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tmac_py.nn.blocks import LOGITS_AT_ONCE, Blocks

_TEACHER_WINDOWS = 32  # in one pass of the float model, so that it is not loaded again for each


@dataclass
class NextToken:
    blocks: Blocks
    head: nn.Module
    """The quantized model's output layer."""
    windows: Tensor
    order: Tensor
    """The window of each iteration."""

    def __call__(self, iteration: int, hidden: Tensor) -> Tensor:
        tokens = self.windows[self.order[iteration], 1:].to(hidden.device)
        return nn.functional.cross_entropy(self.blocks.logits(hidden[:-1], self.head), tokens)


class Distillation(NextToken):
    """The KL divergence from the float model."""

    _teacher_cache: tuple[int, Tensor] | None = None

    @torch.no_grad()
    def _teacher_hidden(self, iteration: int) -> Tensor:
        first = iteration - iteration % _TEACHER_WINDOWS
        if self._teacher_cache is None or self._teacher_cache[0] != first:
            windows = self.windows[self.order[first : first + _TEACHER_WINDOWS]]
            self._teacher_cache = first, self.blocks.last_hidden(windows, "Running the float model")
        return self._teacher_cache[1][iteration - first]

    def __call__(self, iteration: int, hidden: Tensor) -> Tensor:
        parts = (torch.split(x, LOGITS_AT_ONCE) for x in (hidden, self._teacher_hidden(iteration)))
        total = hidden.new_zeros(())
        for student, teacher in zip(*parts, strict=True):
            with torch.no_grad():
                expected = self.blocks.logits(teacher).log_softmax(-1)
            found = self.blocks.logits(student, self.head).log_softmax(-1)
            total = total + nn.functional.kl_div(found, expected, reduction="sum", log_target=True)
        return total / len(hidden)
