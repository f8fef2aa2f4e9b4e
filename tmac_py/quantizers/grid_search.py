"""GPTQ's rounding, with each group's scale and zero point (its grid) searched when the rounding reaches that group.

A grid's cost depends on the errors that earlier columns have fed forward, and on the group's own error feedback. So the
group is rounded in full on many candidate grids, one in each SIMD lane, and the best is kept. Where a type stores
scales as whole multiples of a super-block's scale, only those grids are tried.
"""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from tmac_py.base.jit import callable_from_jit, jit
from tmac_py.formats.block_weight import BlockType
from tmac_py.quantizers.gptq import FactoredHessian
from tmac_py.quantizers.grid import SMALLEST_SCALE, grouped, storable
from tmac_py.quantizers.simd_rounding import SIMD_LANES, try_even_grids, try_iq4_grids
from tmac_py.quantizers.widths import Target
from tmac_py.values.scale_format import IQ4_LEVELS
from tmac_py.values.weights import Array

_WIDE_GROUP = 256  # the time for each weight grows with the group, so wider ones get fewer rounds
_COLUMNS_AT_ONCE = 256
_CLIP_RANGES = {1: (0.15, 0.6), 2: (0.4, 0.95), 3: (0.6, 1.05), 4: (0.75, 1.08), 5: (0.88, 1.06), 8: (0.95, 1.05)}
"""By bits: the range of clipping ratios, which scale the distances to the group's least and greatest weights."""
_CENTRED_CLIP_RANGES = {
    **{1: (0.15, 0.6), 2: (0.28, 1.15), 3: (0.55, 1.2), 4: (0.78, 1.2)},
    **{5: (0.9, 1.12), 6: (0.95, 1.1), 8: (0.99, 1.05)},
}
"""The same where the zero point is fixed. These scale the weight furthest from 0."""
_NEAR = 0.4  # share of that range that the later rounds search, around the best grid
_PLASTIC = 1.324717957244746  # the plastic number, whose R2 sequence spreads points evenly over a square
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
    """0 unless scales and minimums are whole multiples of a super-block's."""


class Rounded(NamedTuple):
    """Columns and groups are in the order of rounding."""

    levels: Tensor
    grids: Tensor
    """[row, group, 2]: the scale and the zero point."""
    block_qparams: Tensor
    """[row, super-block, 2]: ggml's d and dmin, for a type with sub-blocks. Super-blocks are in the file's order."""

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
def _multiple(value: np.float32, block_value: np.float32, least: int, levels: _Levels) -> np.float32:
    if not levels.top_multiple:
        return value
    return np.float32(block_value * min(max(np.rint(value / block_value), np.float32(least)), levels.top_multiple))


@callable_from_jit
def _propose(ends: Array, clips: Array, levels: _Levels, block_qparams: Array, sign: float, grids: Array) -> None:
    """Writes a candidate grid for each SIMD lane. `ends` are the low value, the middle and the high value."""
    low, middle, high, smallest, half = ends[0], ends[1], ends[2], np.float32(SMALLEST_SCALE), np.float32(0.5)
    if levels.zero_point >= 0:  # the levels lie unevenly about it, so without a `sign` both directions are tried
        peak = max(-low, high) / max(levels.zero_point - levels.lowest, levels.highest - levels.zero_point)
        for lane in range(SIMD_LANES):
            scale = _multiple(max(peak * clips[0, lane], smallest), block_qparams[0], 1, levels)
            grids[0, lane], grids[1, lane] = scale * (sign if sign else 1 - 2 * (lane & 1)), levels.zero_point
        return
    for lane in range(SIMD_LANES):
        start, end = middle + (low - middle) * clips[0, lane], middle + (high - middle) * clips[1, lane]
        scale = _multiple(max((end - start) / levels.highest, smallest), block_qparams[0], 1, levels)
        zero_point = _multiple(half * (scale * levels.highest - start - end), block_qparams[1], 0, levels) / scale
        grids[0, lane] = scale
        grids[1, lane] = _even_level(zero_point, levels) if levels.zero_point == _WHOLE else zero_point


@callable_from_jit
def _best_grid(
    values: Array, group_feedback: Array, costs: Array, levels: _Levels, block_qparams: Array, clips: Array
) -> Array:
    """The best scale and zero point. `group_feedback[j, i]` is the share of column i's error fed to column j."""
    errors, totals = np.empty((len(values), SIMD_LANES), np.float32), np.empty(SIMD_LANES, np.float32)
    grids, ends = np.empty((2, SIMD_LANES), np.float32), np.empty(3, np.float32)
    ends[0], ends[1], ends[2] = min(values.min(), 0), values.mean(), max(values.max(), 0)
    best, least, sign = np.ones(2, np.float32), np.inf, 0.0
    for number in range(len(clips)):
        if 2 * number >= len(clips):
            ends[0], ends[2] = (levels.lowest - best[1]) * abs(best[0]), (levels.highest - best[1]) * abs(best[0])
            sign = 1.0 if best[0] > 0 else -1.0
        _propose(ends, clips[number], levels, block_qparams, sign, grids)
        if levels.lowest < 0:
            try_iq4_grids(values, group_feedback, costs, grids, errors, totals, levels.lowest, levels.highest)
        else:
            try_even_grids(values, group_feedback, costs, grids, errors, totals, levels.lowest, levels.highest)
        lane = totals.argmin()
        if totals[lane] < least:
            least, best[0], best[1] = totals[lane], grids[0, lane], grids[1, lane]
    return best


@jit
def _round_columns(
    rows: Array,
    feedback: Array,
    group_feedback: Array,
    costs: Array,
    limits: Array,
    clips: Array,
    block_qparams: Array,
    found: Array,
    grids: Array,
) -> None:
    """Writes the levels to `found`, and leaves each column's error in `rows`."""
    size = group_feedback.shape[1]
    for row in numba.prange(len(rows)):
        values, levels = rows[row], _Levels(limits[0], limits[1], limits[2], limits[3])
        for group in range(len(group_feedback)):
            start, end = group * size, (group + 1) * size
            grid = _best_grid(
                values[start:end], group_feedback[group], costs[start:end], levels, block_qparams[row, group], clips
            )
            grids[row, group, 0], grids[row, group, 1] = grid[0], grid[1]
            inverse = np.float32(1) / grid[0]
            for col in range(start, end):
                steps = values[col] * inverse + grid[1]
                found[row, col] = level = _iq4_level(steps) if levels.lowest < 0 else _even_level(steps, levels)
                values[col] = error = values[col] - (level - grid[1]) * grid[0]
                later, shares = values[col + 1 :], feedback[col, col + 1 :]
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


def _clips(target: Target, is_centred: bool, rounds: int) -> Array:
    """[round, low or high, lane]. Half of the rounds search the whole range, and half near the best grid so far."""
    least, most = (_CENTRED_CLIP_RANGES if is_centred else _CLIP_RANGES)[target.bits]
    rounds = rounds if target.group_size <= _WIDE_GROUP else 2
    points = np.arange(1, rounds * SIMD_LANES + 1).reshape(rounds, 1, SIMD_LANES) / _PLASTIC ** np.array([[1], [2]]) % 1
    far, near = least + (most - least) * points, 1 + _NEAR * (most - least) * (points - 0.5)
    return np.concatenate([far[: rounds // 2], near[rounds // 2 :]]).astype(np.float32)


class GridSearch:
    """For rows on the CPU, whose columns are in the order of the Hessian's factorization."""

    def __init__(self, factored: FactoredHessian, target: Target, rounds: int) -> None:
        size, self._target, self._levels = target.group_size, target, _levels_of(target)
        self._feedback, self._costs = factored.feedback.cpu(), factored.costs.cpu().numpy()
        self.groups = factored.order.cpu()[::size] // size
        """The matrix's groups, in the order of rounding."""
        self._clips, feedback = _clips(target, bool(self._levels.zero_point >= 0), rounds), self._feedback.numpy()
        self._group_feedback = np.array(
            [feedback[x : x + size, x : x + size].T for x in range(0, len(feedback), size)], order="C"
        )
        step = max(1, _COLUMNS_AT_ONCE // size) * size
        self._strips = {x: feedback[x : x + step, x : x + step].copy() for x in range(0, len(feedback), step)}

    def _block_qparams(self, rows: Tensor) -> Tensor:
        """A super-block's d and dmin must be fixed before its groups are rounded. They just cover its widest group."""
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
        block_qparams, size = self._block_qparams(rows), self._target.group_size
        rows, levels, grids = rows.clone(), [], []
        blocks, limits = self.groups * block_qparams.shape[1] // len(self.groups), np.array(self._levels)
        for start, strip in self._strips.items():
            end = start + len(strip)
            errors, groups = rows[:, start:end].contiguous(), slice(start // size, end // size)
            levels.append(torch.empty_like(errors))
            grids.append(errors.new_empty((len(rows), len(strip) // size, 2)))
            settings = strip, self._group_feedback[groups], self._costs[start:end], limits, self._clips
            strip_qparams = block_qparams[:, blocks[groups]].contiguous().numpy()
            _round_columns(errors.numpy(), *settings, strip_qparams, levels[-1].numpy(), grids[-1].numpy())
            rows[:, end:].addmm_(errors, self._feedback[start:end, end:], alpha=-1)
        return Rounded(torch.cat(levels, 1), torch.cat(grids, 1), block_qparams)
