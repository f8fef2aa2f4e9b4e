"""The optimizer that all training uses."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from tmac_py.base.errors import TmacError
from tmac_py.quantizers.processes import Processes

_WARM_UP = 0.04  # share of the steps


class Optimizer:
    """Adam, with a brief warm-up and then a linear decay to zero. A step averages `batch` windows."""

    def __init__(
        self, rates: Iterable[tuple[Tensor, float]], steps: int, momentum: float, batch: int, processes: Processes
    ) -> None:
        groups = [{"params": [parameter], "peak": rate} for parameter, rate in rates]
        # Gradients of a mean over millions of numbers lie far under the usual epsilon.
        self.adam = torch.optim.Adam(groups, betas=(momentum, 0.99), eps=1e-15, fused=True)
        self._steps, self._batch, self._processes = steps, batch, processes

    def update(self, step: int, losses: Iterable[Tensor]) -> float:
        """`losses` are those of this process's windows, computed lazily. Returns their mean over all processes."""
        shares = []
        for loss in losses:
            torch.autograd.backward(share := loss / self._batch)
            shares.append(share.detach())
        if not math.isfinite(value := self._processes.all_reduce(torch.stack(shares).sum()).item()):
            raise TmacError("The training diverged", "Lower the learning rates, or check the model with `tmac eval`")
        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * min((step + 1) / math.ceil(_WARM_UP * self._steps), 1 - step / self._steps)
            if (gradient := group["params"][0].grad) is not None:
                self._processes.all_reduce(gradient)
        self.adam.step()
        self.adam.zero_grad()
        return value
