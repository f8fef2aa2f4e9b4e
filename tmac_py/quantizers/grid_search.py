"""GPTQ's rounding, with each group's grid chosen as its turn comes.

What a grid costs depends on the errors that earlier columns have passed on, and on those that its own will. So the
group is rounded in full on many grids, side by side in vector lanes, and the best outcome is kept.
"""

from typing import NamedTuple

import numba
import numpy as np

from tmac_py.base.jit import callable_from_jit, jit
from tmac_py.quantizers.grid import SMALLEST_SCALE
from tmac_py.quantizers.widths import Width
from tmac_py.values.weights import Array

_LANES = 64
_ROUNDS = 4  # half of them over all grids, and half near the best so far
_WIDE_GROUP = 256  # the time for each weight grows with the group, so wider ones get fewer rounds
_REACHES = {1: (0.15, 0.6), 2: (0.4, 0.95), 3: (0.6, 1.05), 4: (0.75, 1.08), 8: (0.95, 1.05)}
"""How far a grid's ends may reach, as a share of the way to the group's least and greatest weights."""
_NEAR = 0.4  # share of that range, about the best grid
_PLASTIC = 1.324717957244746  # its powers spread points evenly over a square
_FREE, _WHOLE = -1.0, -2.0


class _Levels(NamedTuple):
    lowest: np.float32
    highest: np.float32
    zero_point: np.float32
    """A fixed one, or else _FREE or _WHOLE."""


@callable_from_jit
def _code(value: np.float32, inverse: np.float32, zero_point: np.float32, levels: _Levels) -> np.float32:
    return np.float32(min(max(np.rint(value * inverse + zero_point), levels.lowest), levels.highest))


@callable_from_jit
def _propose(ends: Array, reaches: Array, levels: _Levels, scales: Array, zero_points: Array) -> None:
    """A grid for each lane, between `ends`: the low one, the middle and the high one."""
    low, middle, high = ends[0], ends[1], ends[2]
    for lane in range(_LANES):
        if levels.zero_point >= 0:  # the levels lie unevenly about it, so both directions are tried
            scale = max(-low, high) * reaches[0, lane] / (levels.zero_point - levels.lowest)
            scales[lane], zero_points[lane] = max(scale, SMALLEST_SCALE) * (1 - 2 * (lane & 1)), levels.zero_point
        else:
            start, end = middle + (low - middle) * reaches[0, lane], middle + (high - middle) * reaches[1, lane]
            scales[lane] = max((end - start) / levels.highest, SMALLEST_SCALE)
            zero_points[lane] = -start / scales[lane]
            if levels.zero_point == _WHOLE:
                zero_points[lane] = _code(np.float32(0), np.float32(0), zero_points[lane], levels)


@callable_from_jit
def _try(values: Array, taken: Array, costs: Array, levels: _Levels, scales: Array, zero_points: Array) -> Array:
    """Each lane's cost. `taken[j, i]` is what column j takes of column i's error."""
    errors, totals = np.empty((len(values), _LANES), np.float32), np.zeros(_LANES, np.float32)
    inverses, targets = np.float32(1) / scales, np.empty(_LANES, np.float32)
    for col in range(len(values)):
        targets[:] = values[col]
        for i in range(0, col - 3, 4):  # four at a time, so that `targets` is stored less often
            a, b, c, d = taken[col, i], taken[col, i + 1], taken[col, i + 2], taken[col, i + 3]
            for lane in range(_LANES):
                targets[lane] -= (
                    a * errors[i, lane] + b * errors[i + 1, lane] + c * errors[i + 2, lane] + d * errors[i + 3, lane]
                )
        for i in range(col & ~3, col):
            a = taken[col, i]
            for lane in range(_LANES):
                targets[lane] -= a * errors[i, lane]
        cost = costs[col]
        for lane in range(_LANES):
            code = _code(targets[lane], inverses[lane], zero_points[lane], levels)
            errors[col, lane] = error = targets[lane] - (code - zero_points[lane]) * scales[lane]
            totals[lane] += cost * error * error
    return totals


@callable_from_jit
def _best_grid(values: Array, taken: Array, costs: Array, levels: _Levels, reaches: Array) -> Array:
    """Its scale and zero point."""
    scales, zero_points = np.empty(_LANES, np.float32), np.empty(_LANES, np.float32)
    ends = np.array([min(values.min(), 0), values.mean(), max(values.max(), 0)], np.float32)
    best, least = np.ones(2, np.float32), np.inf
    for number in range(len(reaches)):
        if 2 * number >= len(reaches):
            ends[0], ends[2] = (levels.lowest - best[1]) * abs(best[0]), (levels.highest - best[1]) * abs(best[0])
        _propose(ends, reaches[number], levels, scales, zero_points)
        totals = _try(values, taken, costs, levels, scales, zero_points)
        lane = totals.argmin()
        if totals[lane] < least:
            least, best[0], best[1] = totals[lane], scales[lane], zero_points[lane]
    return best


@jit
def _round_rows(
    rows: Array, spread: Array, taken: Array, costs: Array, limits: Array, reaches: Array, codes: Array, grids: Array
) -> None:
    size = taken.shape[1]
    for row in numba.prange(len(rows)):
        values, levels = rows[row].copy(), _Levels(limits[0], limits[1], limits[2])
        for group in range(len(taken)):
            start, end = group * size, (group + 1) * size
            grid = _best_grid(values[start:end], taken[group], costs[start:end], levels, reaches)
            grids[row, group, 0], grids[row, group, 1] = grid[0], grid[1]
            for col in range(start, end):
                codes[row, col] = code = _code(values[col], np.float32(1) / grid[0], grid[1], levels)
                error, later, shares = (
                    values[col] - (code - grid[1]) * grid[0],
                    values[col + 1 :],
                    spread[col, col + 1 :],
                )
                for i in range(len(later)):
                    later[i] -= error * shares[i]


def _reaches(width: Width) -> Array:
    """[round, end, lane]"""
    rounds, (least, most) = _ROUNDS if width.group_size <= _WIDE_GROUP else 2, _REACHES[width.bits]
    if width.zero_point is not None and width.bits > 1:
        least, most = 0.7 * least, 1.15
    points = np.arange(1, rounds * _LANES + 1).reshape(rounds, 1, _LANES) / _PLASTIC ** np.array([[1], [2]]) % 1
    far, near = least + (most - least) * points, 1 + _NEAR * (most - least) * (points - 0.5)
    return np.concatenate([far[: rounds // 2], near[rounds // 2 :]]).astype(np.float32)


class GridSearch:
    """For rows whose columns are in the order of rounding. `spread` and `costs` are as in `Curvature`."""

    def __init__(self, spread: Array, costs: Array, width: Width) -> None:
        size, unfixed = width.group_size, _WHOLE if width.grid == "whole" else _FREE
        taken = np.array([spread[x : x + size, x : x + size].T for x in range(0, len(spread), size)], order="C")
        limits = np.array([width.lowest_code, 2**width.bits - 1, width.zero_point or unfixed], np.float32)
        self._settings = np.ascontiguousarray(spread), taken, costs, limits, _reaches(width)
        self._groups = len(taken)

    def __call__(self, rows: Array) -> tuple[Array, Array, Array]:
        """Codes, as floats; scales; zero points."""
        codes, grids = np.empty_like(rows), np.empty((len(rows), self._groups, 2), np.float32)
        _round_rows(rows, *self._settings, codes, grids)
        return codes, grids[..., 0], grids[..., 1]
