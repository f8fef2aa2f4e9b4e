"""Matrix products in float32, by the faster of the two libraries at hand."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tmac_py.base.system import LINUX, host_system


@functools.cache
def _has_mkl_on_amd() -> bool:
    has_mkl: Any = torch.backends.mkl.is_available
    return has_mkl() and host_system() == LINUX and b"AuthenticAMD" in Path("/proc/cpuinfo").read_bytes()


def prefers_numpy() -> bool:
    """torch's MKL keeps its best code for Intel's CPUs, and NumPy's OpenBLAS does not. But the two spin in thread pools
    of their own, and so on several threads they take twice as long together."""
    return torch.get_num_threads() == 1 and _has_mkl_on_amd()


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """left @ right, for a matrix `right`. No gradient passes through it."""
    left, right = left.detach(), right.detach()
    if not (left.is_cpu and prefers_numpy()):
        return left @ right
    result = left.new_empty((*left.shape[:-1], right.shape[1]))
    with np.errstate(all="ignore"):
        np.matmul(left.flatten(0, -2).numpy(), right.numpy(), out=result.flatten(0, -2).numpy())
    return result


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(weight)
        return matmul(x, weight.T)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return matmul(gradients[0], context.saved_tensors[0]), None


class FrozenLinear(nn.Linear):
    """A layer whose weights are not trained."""

    def __init__(self, weight: Tensor, bias: Any) -> None:
        super().__init__(weight.shape[1], weight.shape[0], bias=False, device="meta")
        self.weight = weight if isinstance(weight, nn.Parameter) else nn.Parameter(weight, requires_grad=False)
        self.bias = bias

    def forward(self, input: Tensor) -> Tensor:
        function: Any = _FrozenProduct
        y: Tensor = function.apply(input, self.weight)
        return y if self.bias is None else y + self.bias


def with_frozen_linears(model: nn.Module) -> nn.Module:
    for path, module in list(model.named_modules()):
        if type(module) is nn.Linear:
            model.set_submodule(path, FrozenLinear(module.weight, module.bias))
    return model
