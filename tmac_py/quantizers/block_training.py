"""EfficientQAT's first phase, Block-AP (Chen et al., 2024): train a block's weights, scales and zero points, so that
from the quantized model's inputs it gives the float model's outputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tmac_py.quantizers.descent import Descent
from tmac_py.quantizers.grid import Grid, grouped, searched_grid
from tmac_py.quantizers.recipe import Training
from tmac_py.quantizers.widths import Width
from tmac_py.values.weights import QuantizedWeight

_MOMENTUM = 0.6  # a code that has flipped should not be carried on by stale gradients


class RoundedWeight(torch.autograd.Function):
    """W = scale * (clamp(round(level + zero point)) - zero point), with the gradient passed straight through `round`.

    So a weight within the grid moves its level, and a clamped one moves the zero point instead.
    """

    @staticmethod
    def forward(context: Any, levels: Tensor, scales: Tensor, zero_points: Tensor, bits: int) -> Tensor:
        zero_points = zero_points if bits == 1 else zero_points.round().clamp(0, 2**bits - 1)
        codes = (levels + zero_points).round_()
        clamped = codes.clamp(0, 2**bits - 1)
        is_within, rounded = codes.eq_(clamped), clamped.sub_(zero_points)
        context.save_for_backward(rounded, is_within, scales)
        return (rounded * scales).flatten(1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        rounded, is_within, scales = context.saved_tensors
        gradient = gradients[0].reshape(rounded.shape)
        of_levels = (gradient * scales).mul_(is_within)
        of_zero_points = of_levels.sum(-1, keepdim=True) - scales * gradient.sum(-1, keepdim=True)
        return of_levels, (gradient * rounded).sum(-1, keepdim=True), of_zero_points, None


class _TrainedLinear(nn.Module):
    """Weights are kept in steps of their grid and scales as logarithms, so that one rate suits every layer."""

    def __init__(self, linear: nn.Linear, width: Width, importance: Tensor) -> None:
        super().__init__()
        groups = grouped(linear.weight.detach(), width.group_size)
        grid = searched_grid(groups, width.bits, grouped(importance, width.group_size))
        self.bits, self.bias = width.bits, linear.bias
        self.levels = nn.Parameter(groups / grid.scales)
        self.log_scales, self.zero_points = nn.Parameter(grid.scales.log()), nn.Parameter(grid.zero_points)

    def rates(self, training: Training) -> list[tuple[Tensor, float]]:
        return [
            (self.levels, training.weight_rate),
            (self.log_scales, training.scale_rate / 2**self.bits),
            (self.zero_points, training.zero_point_rate * (self.bits > 1)),
        ]

    def forward(self, x: Tensor) -> Tensor:
        rounding: Any = RoundedWeight
        weight = rounding.apply(self.levels, self.log_scales.exp(), self.zero_points, self.bits)
        return nn.functional.linear(x, weight, self.bias)

    @torch.no_grad()
    def quantized(self) -> QuantizedWeight:
        zero_points = self.zero_points if self.bits == 1 else self.zero_points.round().clamp(0, 2**self.bits - 1)
        return Grid(self.bits, self.log_scales.exp(), zero_points).quantized(self.levels)


def relative_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each token counts alike, as it does after the next norm. A few have activations hundreds of times the others'."""
    return ((outputs - targets).square().mean(-1) / targets.square().mean(-1).clamp(min=1e-20)).mean()


def train_block(
    block: nn.Module,
    call: Callable[[Tensor], Tensor],
    layers: dict[str, tuple[nn.Linear, Width, Tensor]],
    examples: tuple[Tensor, Tensor],
    training: Training,
    generator: torch.Generator,
) -> dict[str, QuantizedWeight]:
    """`layers` come with each column's importance, `examples` are inputs and targets, and `call` runs the block."""
    trained = {name: _TrainedLinear(*layer) for name, layer in layers.items()}
    for name, layer in trained.items():
        block.set_submodule(name, layer)
    inputs, targets = examples
    epochs = (torch.randperm(len(inputs), generator=generator).tolist() for _ in range(training.block_epochs))
    order = [window for epoch in epochs for window in epoch]
    descent = Descent((rate for layer in trained.values() for rate in layer.rates(training)), len(order), _MOMENTUM)
    with torch.enable_grad():
        for step, window in enumerate(order):
            descent.take(step, relative_error(call(inputs[window, None]), targets[window, None]))
    for name, (linear, _, _) in layers.items():
        block.set_submodule(name, linear)
    return {name: layer.quantized() for name, layer in trained.items()}
