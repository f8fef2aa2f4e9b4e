"""The optimizer that both phases of EfficientQAT use."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from tmac_py.base.errors import TmacError

_WARM_UP = 0.04  # share of the steps


class Descent:
    """Adam, with rates that rise briefly and then fall to zero in a line."""

    def __init__(self, rates: Iterable[tuple[Tensor, float]], steps: int, momentum: float) -> None:
        groups = [{"params": [parameter], "peak": rate} for parameter, rate in rates]
        # Gradients of a mean over millions of numbers lie far under the usual epsilon.
        self.adam = torch.optim.Adam(groups, betas=(momentum, 0.99), eps=1e-15, fused=True)
        self._steps = steps

    def take(self, step: int, loss: Tensor) -> float:
        if not math.isfinite(value := loss.item()):
            raise TmacError("The training diverged", "Lower the learning rates, or check the model with `tmac eval`")
        share = min((step + 1) / math.ceil(_WARM_UP * self._steps), 1 - step / self._steps)
        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * share
        torch.autograd.backward(loss)
        self.adam.step()
        self.adam.zero_grad()
        return value
