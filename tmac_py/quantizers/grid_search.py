"""GPTQ's rounding, with each group's grid chosen as its turn comes.

What a grid costs depends on the errors that earlier columns have passed on, and on those that its own will. So the
group is rounded in full on many grids, side by side in vector lanes, and the best outcome is kept. Where a type stores
scales as whole multiples of a block's, only those grids are tried.
"""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from tmac_py.base.jit import callable_from_jit, jit
from tmac_py.formats.block_weight import BlockType
from tmac_py.quantizers.gptq import Curvature
from tmac_py.quantizers.grid import SMALLEST_SCALE, grouped, storable
from tmac_py.quantizers.simd_rounding import LANES, try_even_grids, try_iq4_grids
from tmac_py.quantizers.widths import Target
from tmac_py.values.scale_format import IQ4_LEVELS
from tmac_py.values.weights import Array

_WIDE_GROUP = 256  # the time for each weight grows with the group, so wider ones get fewer rounds
_COLUMNS_AT_ONCE = 256
_REACHES = {1: (0.15, 0.6), 2: (0.4, 0.95), 3: (0.6, 1.05), 4: (0.75, 1.08), 5: (0.88, 1.06), 8: (0.95, 1.05)}
"""How far a grid's ends may reach, as a share of the way to the group's least and greatest weights."""
_CENTRED_REACHES = {
    **{1: (0.15, 0.6), 2: (0.28, 1.15), 3: (0.55, 1.2), 4: (0.78, 1.2)},
    **{5: (0.9, 1.12), 6: (0.95, 1.1), 8: (0.99, 1.05)},
}
"""The same where the zero point is fixed, of the way to the weight furthest from 0."""
_NEAR = 0.4  # share of that range, about the best grid
_PLASTIC = 1.324717957244746  # its powers spread points evenly over a square
_FREE, _WHOLE = -1.0, -2.0
_IQ4_STEPS = np.diff(IQ4_LEVELS).astype(np.float32)
_IQ4_BORDERS = (IQ4_LEVELS[:-1] + _IQ4_STEPS / 2).astype(np.float32)


class _Levels(NamedTuple):
    """W = scale * (level - zero point)"""

    lowest: np.float32
    highest: np.float32
    zero_point: np.float32
    """A fixed one, or else _FREE or _WHOLE."""
    top_multiple: np.float32
    """0 unless the factors are whole multiples of a block's units."""


class Rounded(NamedTuple):
    """Columns and groups are in the order of rounding."""

    levels: Tensor
    grids: Tensor
    """[row, group, 2]: the scale and the zero point."""
    units: Tensor
    """[row, block, 2]: of the scales and the minimums, for a type with sub-blocks. Blocks are in the file's order."""

    def dequantize(self) -> Tensor:
        levels = torch.unflatten(self.levels, 1, (self.grids.shape[1], -1))
        return ((levels - self.grids[..., 1:]) * self.grids[..., :1]).flatten(1)


@callable_from_jit
def _even_level(steps: np.float32, levels: _Levels) -> np.float32:
    return np.float32(min(max(np.rint(steps), levels.lowest), levels.highest))


@callable_from_jit
def _iq4_level(steps: np.float32) -> np.float32:
    level = np.float32(IQ4_LEVELS[0])
    for i in range(15):
        level += _IQ4_STEPS[i] if steps > _IQ4_BORDERS[i] else np.float32(0)
    return level


@callable_from_jit
def _multiple(value: np.float32, unit: np.float32, least: int, levels: _Levels) -> np.float32:
    if not levels.top_multiple:
        return value
    return np.float32(unit * min(max(np.rint(value / unit), np.float32(least)), levels.top_multiple))


@callable_from_jit
def _propose(ends: Array, reaches: Array, levels: _Levels, units: Array, sign: float, grids: Array) -> None:
    """A grid for each lane, between `ends`: the low one, the middle and the high one."""
    low, middle, high, smallest, half = ends[0], ends[1], ends[2], np.float32(SMALLEST_SCALE), np.float32(0.5)
    if levels.zero_point >= 0:  # the levels lie unevenly about it, so without a `sign` both directions are tried
        peak = max(-low, high) / max(levels.zero_point - levels.lowest, levels.highest - levels.zero_point)
        for lane in range(LANES):
            scale = _multiple(max(peak * reaches[0, lane], smallest), units[0], 1, levels)
            grids[0, lane], grids[1, lane] = scale * (sign if sign else 1 - 2 * (lane & 1)), levels.zero_point
        return
    for lane in range(LANES):
        start, end = middle + (low - middle) * reaches[0, lane], middle + (high - middle) * reaches[1, lane]
        scale = _multiple(max((end - start) / levels.highest, smallest), units[0], 1, levels)
        zero_point = _multiple(half * (scale * levels.highest - start - end), units[1], 0, levels) / scale
        grids[0, lane] = scale
        grids[1, lane] = _even_level(zero_point, levels) if levels.zero_point == _WHOLE else zero_point


@callable_from_jit
def _best_grid(values: Array, taken: Array, costs: Array, levels: _Levels, units: Array, reaches: Array) -> Array:
    """Its scale and zero point. `taken[j, i]` is what column j takes of column i's error."""
    errors, totals = np.empty((len(values), LANES), np.float32), np.empty(LANES, np.float32)
    grids, ends = np.empty((2, LANES), np.float32), np.empty(3, np.float32)
    ends[0], ends[1], ends[2] = min(values.min(), 0), values.mean(), max(values.max(), 0)
    best, least, sign = np.ones(2, np.float32), np.inf, 0.0
    for number in range(len(reaches)):
        if 2 * number >= len(reaches):
            ends[0], ends[2] = (levels.lowest - best[1]) * abs(best[0]), (levels.highest - best[1]) * abs(best[0])
            sign = 1.0 if best[0] > 0 else -1.0
        _propose(ends, reaches[number], levels, units, sign, grids)
        if levels.lowest < 0:
            try_iq4_grids(values, taken, costs, grids, errors, totals, levels.lowest, levels.highest)
        else:
            try_even_grids(values, taken, costs, grids, errors, totals, levels.lowest, levels.highest)
        lane = totals.argmin()
        if totals[lane] < least:
            least, best[0], best[1] = totals[lane], grids[0, lane], grids[1, lane]
    return best


@jit
def _round_columns(
    rows: Array,
    spread: Array,
    taken: Array,
    costs: Array,
    limits: Array,
    reaches: Array,
    units: Array,
    found: Array,
    grids: Array,
) -> None:
    """Writes the levels to `found`, and leaves each column's error in `rows`."""
    size = taken.shape[1]
    for row in numba.prange(len(rows)):
        values, levels = rows[row], _Levels(limits[0], limits[1], limits[2], limits[3])
        for group in range(len(taken)):
            start, end = group * size, (group + 1) * size
            grid = _best_grid(values[start:end], taken[group], costs[start:end], levels, units[row, group], reaches)
            grids[row, group, 0], grids[row, group, 1] = grid[0], grid[1]
            inverse = np.float32(1) / grid[0]
            for col in range(start, end):
                steps = values[col] * inverse + grid[1]
                found[row, col] = level = _iq4_level(steps) if levels.lowest < 0 else _even_level(steps, levels)
                values[col] = error = values[col] - (level - grid[1]) * grid[0]
                later, shares = values[col + 1 :], spread[col, col + 1 :]
                for i in range(len(later)):
                    later[i] -= error * shares[i]


def _levels_of(target: Target) -> _Levels:
    if isinstance(target, BlockType):
        # ggml negates Q8_0's bytes in its products, and -128 has no opposite.
        ends = target.levels or (target.bits == 8, target.top)
        limits = ends[0], ends[-1], _FREE if target.centre is None else target.centre, target.sub_top
    else:
        unfixed = _WHOLE if target.grid == "whole" else _FREE
        limits = target.lowest_code, 2**target.bits - 1, target.zero_point or unfixed, 0
    return _Levels(*np.array(limits, np.float32))


def _reaches(target: Target, is_centred: bool, rounds: int) -> Array:
    """[round, end, lane]. Half of the rounds are over all grids, and half near the best so far."""
    least, most = (_CENTRED_REACHES if is_centred else _REACHES)[target.bits]
    rounds = rounds if target.group_size <= _WIDE_GROUP else 2
    points = np.arange(1, rounds * LANES + 1).reshape(rounds, 1, LANES) / _PLASTIC ** np.array([[1], [2]]) % 1
    far, near = least + (most - least) * points, 1 + _NEAR * (most - least) * (points - 0.5)
    return np.concatenate([far[: rounds // 2], near[rounds // 2 :]]).astype(np.float32)


class GridSearch:
    """For rows on the CPU, whose columns are in the curvature's order."""

    def __init__(self, curvature: Curvature, target: Target, rounds: int) -> None:
        size, self._target, self._levels = target.group_size, target, _levels_of(target)
        self._spread, self._costs = curvature.spread.cpu(), curvature.costs.cpu().numpy()
        self.groups = curvature.order.cpu()[::size] // size
        """Which of the matrix's each one is."""
        self._reaches, spread = _reaches(target, bool(self._levels.zero_point >= 0), rounds), self._spread.numpy()
        self._taken = np.array([spread[x : x + size, x : x + size].T for x in range(0, len(spread), size)], order="C")
        step = max(1, _COLUMNS_AT_ONCE // size) * size
        self._strips = {x: spread[x : x + step, x : x + step].copy() for x in range(0, len(spread), step)}

    def _units(self, rows: Tensor) -> Tensor:
        """A block's must be fixed before the first of its groups is rounded. They just reach its widest."""
        levels, target = self._levels, self._target
        if not isinstance(target, BlockType) or not target.sub_block:
            return rows.new_ones((len(rows), 1, 2))
        groups = grouped(rows, target.sub_block)
        depths, heights = -groups.amin(-1).clamp(max=0), groups.amax(-1).clamp(min=0)
        if target.centre is None:
            scales = (depths + heights) / float(levels.highest)
        else:
            scales = depths.maximum(heights) / float(levels.zero_point - levels.lowest)
        needed = torch.stack([scales, depths], -1)[:, self.groups.argsort()]
        return storable(
            torch.unflatten(needed, 1, (-1, target.block_cols // target.sub_block)).amax(2) / target.sub_top
        )

    def __call__(self, rows: Tensor) -> Rounded:
        rows, units, size, levels, grids = rows.clone(), self._units(rows), self._target.group_size, [], []
        blocks, limits = self.groups * units.shape[1] // len(self.groups), np.array(self._levels)
        for start, strip in self._strips.items():
            end = start + len(strip)
            errors, groups = rows[:, start:end].contiguous(), slice(start // size, end // size)
            levels.append(torch.empty_like(errors))
            grids.append(errors.new_empty((len(rows), len(strip) // size, 2)))
            settings = strip, self._taken[groups], self._costs[start:end], limits, self._reaches
            own_units = units[:, blocks[groups]].contiguous().numpy()
            _round_columns(errors.numpy(), *settings, own_units, levels[-1].numpy(), grids[-1].numpy())
            rows[:, end:].addmm_(errors, self._spread[start:end, end:], alpha=-1)
        return Rounded(torch.cat(levels, 1), torch.cat(grids, 1), units)
