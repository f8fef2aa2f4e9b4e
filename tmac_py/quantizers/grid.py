"""The levels that a group's weights may take."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.quantizers.widths import Width
from tmac_py.values.weights import QuantizedWeight

_CLIPS = 12
_TIGHTEST_CLIP = {2: 0.45, 3: 0.6, 4: 0.75, 8: 0.95}  # share of the range
_TIGHTEST_TERNARY_CLIP = 0.25
SMALLEST_SCALE = 2.0**-24  # of float16


@dataclass(frozen=True)
class Grid:
    """Scales and zero points are [row, group, 1]."""

    width: Width
    scales: Tensor
    zero_points: Tensor

    def nearest(self, levels: Tensor) -> Tensor:
        """A level is a weight over its scale: code - zero point."""
        codes = (levels + self.zero_points).round_().clamp_(self.width.lowest_code, 2**self.width.bits - 1)
        return codes.sub_(self.zero_points)

    def quantized(self, levels: Tensor) -> QuantizedWeight:
        return self.of_codes((self.nearest(levels) + self.zero_points).round().flatten(1))

    def of_codes(self, codes: Tensor) -> QuantizedWeight:
        scales, zero_points = storable(self.scales)[..., 0].half(), self.zero_points[..., 0].half()
        return QuantizedWeight(codes.to(torch.uint8).cpu(), scales.cpu(), zero_points.cpu(), self.width.bits)


def grouped(matrix: Tensor, group_size: int) -> Tensor:
    return torch.unflatten(matrix, -1, (-1, group_size))


def storable(scales: Tensor) -> Tensor:
    rounded = scales.detach().abs().clamp(min=SMALLEST_SCALE).copysign(scales.detach()).half().float()
    if not rounded.isfinite().all():
        raise InputError("Some scales are NaN or too large for float16", "Check the model, or lower the learning rates")
    return rounded


def spanning_grid(groups: Tensor, width: Width, clip: float = 1.0) -> Grid:
    """From each group's least weight to its greatest. At 1 bit those extremes would suit almost no weight, so the two
    levels are plus and minus the mean magnitude."""
    if width.bits == 1:
        scales = storable(2 * groups.abs().mean(-1, keepdim=True))
        return Grid(width, scales, torch.full_like(scales, 0.5))
    least, most = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    if width.zero_point is not None:  # the longer side of the grid goes to the weight furthest from 0
        scales = storable(clip * least.where(-least > most, most) / (width.lowest_code - width.zero_point))
        return Grid(width, scales, torch.full_like(scales, width.zero_point))
    scales = storable(clip * (most - least) / (2**width.bits - 1))
    zero_points = (-clip * least / scales).clamp(0, 2**width.bits - 1)
    return Grid(width, scales, zero_points.round() if width.grid == "whole" else zero_points.half().float())


def searched_grid(groups: Tensor, width: Width, importance: Tensor) -> Grid:
    """The clipping with the least squared error, each column's weighted by `importance` [group, column]."""
    best = spanning_grid(groups, width)
    least_error = torch.full_like(best.scales, torch.inf)
    tightest = _TIGHTEST_TERNARY_CLIP if width.grid == "ternary" else _TIGHTEST_CLIP.get(width.bits)
    for clip in torch.linspace(1, tightest, _CLIPS).tolist() if tightest else ():
        grid = spanning_grid(groups, width, clip)
        errors = grid.nearest(groups / grid.scales).mul_(grid.scales).sub_(groups).square_()
        error = errors.mul_(importance).sum(-1, keepdim=True)
        wins, least_error = error < least_error, torch.minimum(error, least_error)
        best = Grid(width, grid.scales.where(wins, best.scales), grid.zero_points.where(wins, best.zero_points))
    return best


def round_to_span(weight: Tensor, width: Width) -> QuantizedWeight:
    """Plain round to nearest."""
    groups = grouped(weight, width.group_size)
    grid = spanning_grid(groups, width)
    return grid.quantized(groups / grid.scales)
