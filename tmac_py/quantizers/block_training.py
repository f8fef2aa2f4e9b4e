"""EfficientQAT's first phase, Block-AP (Chen et al., 2024): train a block's weights, scales and zero points, so that
from the quantized model's inputs it gives the float model's outputs."""

from typing import Any

import torch
from torch import Tensor, nn

from tmac_py.nn.rotation import with_rotation
from tmac_py.quantizers.grid import Grid, grouped, searched_grid
from tmac_py.quantizers.layers import Block, BlockLayer
from tmac_py.quantizers.optimizer import Optimizer
from tmac_py.quantizers.processes import Processes
from tmac_py.quantizers.recipe import Recipe, Training
from tmac_py.values.weights import QuantizedWeight

_MOMENTUM = 0.6  # low, so that stale gradients do not push on a code that has already flipped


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

    def __init__(self, layer: BlockLayer, importance: Tensor) -> None:
        super().__init__()
        groups = grouped(layer.weight, (width := layer.checkpoint_width).group_size)
        grid = searched_grid(groups, width, grouped(importance, width.group_size))
        self.width, self.bits, self.bias = width, width.bits, layer.linear.bias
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
        return Grid(self.width, self.log_scales.exp(), zero_points).quantized(self.levels)


def relative_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each token counts alike, as after the next norm. Plain MSE would see only the few with massive activations."""
    return ((outputs - targets).square().mean(-1) / targets.square().mean(-1).clamp(min=1e-20)).mean()


def train_block(
    block: Block,
    hessian_diagonals: dict[str, Tensor],
    examples: tuple[Tensor, Tensor],
    recipe: Recipe,
    processes: Processes,
) -> dict[str, QuantizedWeight]:
    """`examples` are this process's inputs and target residual streams."""
    trained = {name: _TrainedLinear(layer, hessian_diagonals[name]) for name, layer in block.layers.items()}
    for name, layer in block.layers.items():
        block.module.set_submodule(layer.path, with_rotation(layer.rotator, trained[name]))
    (inputs, targets), per_process = examples, recipe.batch // processes.count
    # A seed for each block, so that a resumed run draws what an unbroken one does.
    generator = torch.Generator().manual_seed(recipe.seed + 7919 * (block.index + 1))
    batches = len(inputs) // per_process
    epochs = (torch.randperm(batches, generator=generator).tolist() for _ in range(recipe.training.block_epochs))
    order = [batch for epoch in epochs for batch in epoch]
    rates = (rate for layer in trained.values() for rate in layer.rates(recipe.training))
    optimizer = Optimizer(rates, len(order), _MOMENTUM, recipe.batch, processes)

    def loss(window: int) -> Tensor:
        return relative_error(block.call(inputs[window, None])[..., : targets.shape[-1]], targets[window, None])

    with torch.enable_grad():
        for step, batch in enumerate(order):
            optimizer.update(step, map(loss, range(batch * per_process, (batch + 1) * per_process)))
    for layer in block.layers.values():
        block.module.set_submodule(layer.path, layer.linear)
    return {name: layer.quantized() for name, layer in trained.items()}
