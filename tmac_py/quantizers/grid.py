"""The levels that a group's weights may take, in the form that GPTQ checkpoints can store."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.quantizers.widths import Width
from tmac_py.values.weights import QuantizedWeight

_CLIPS = 12
_TIGHTEST_CLIP = {2: 0.45, 3: 0.6, 4: 0.75}  # share of the range
_SMALLEST_SCALE = 2.0**-24  # of float16


@dataclass(frozen=True)
class Grid:
    """Scales and zero points are [row, group, 1]. Zero points are whole, but for 1 bit, whose levels lie about 0."""

    bits: int
    scales: Tensor
    zero_points: Tensor

    def nearest(self, levels: Tensor) -> Tensor:
        """A level is a weight over its scale: code - zero point."""
        return (levels + self.zero_points).round_().clamp_(0, 2**self.bits - 1).sub_(self.zero_points)

    def quantized(self, levels: Tensor) -> QuantizedWeight:
        codes = (self.nearest(levels) + self.zero_points).round().flatten(1).to(torch.uint8)
        scales, zero_points = storable(self.scales)[..., 0].half(), self.zero_points[..., 0].half()
        return QuantizedWeight(codes.cpu(), scales.cpu(), zero_points.cpu(), self.bits)


def grouped(matrix: Tensor, group_size: int) -> Tensor:
    return torch.unflatten(matrix, -1, (-1, group_size))


def storable(scales: Tensor) -> Tensor:
    rounded = scales.detach().clamp(min=_SMALLEST_SCALE).half().float()
    if not rounded.isfinite().all():
        raise InputError("Some scales are NaN or too large for float16", "Check the model, or lower the learning rates")
    return rounded


def spanning_grid(groups: Tensor, bits: int, clip: float = 1.0) -> Grid:
    """From each group's least weight to its greatest. At 1 bit those ends would suit almost no weight, so the two
    levels are plus and minus the mean magnitude."""
    if bits == 1:
        scales = storable(2 * groups.abs().mean(-1, keepdim=True))
        return Grid(bits, scales, torch.full_like(scales, 0.5))
    least, most = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    scales = storable(clip * (most - least) / (2**bits - 1))
    return Grid(bits, scales, (-clip * least / scales).round().clamp(0, 2**bits - 1))


def searched_grid(groups: Tensor, bits: int, importance: Tensor) -> Grid:
    """The clipping with the least squared error, each column's weighted by `importance` [group, column]."""
    best = spanning_grid(groups, bits)
    least_error = torch.full_like(best.scales, torch.inf)
    for clip in torch.linspace(1, _TIGHTEST_CLIP[bits], _CLIPS).tolist() if bits > 1 else ():
        grid = spanning_grid(groups, bits, clip)
        errors = grid.nearest(groups / grid.scales).mul_(grid.scales).sub_(groups).square_()
        error = errors.mul_(importance).sum(-1, keepdim=True)
        wins, least_error = error < least_error, torch.minimum(error, least_error)
        best = Grid(bits, grid.scales.where(wins, best.scales), grid.zero_points.where(wins, best.zero_points))
    return best


def round_to_span(weight: Tensor, width: Width) -> QuantizedWeight:
    """Plain round to nearest."""
    groups = grouped(weight, width.group_size)
    grid = spanning_grid(groups, width.bits)
    return grid.quantized(groups / grid.scales)
