"""Rounds floats into llama.cpp's K types of 2 to 4 bits, with a search for the least squared error.

In a group of columns, W = scale * level - minimum. The scales and minimums of a block's groups are whole multiples of
two float16 factors. Q3_K has levels on both sides of 0, and no minimum.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np

from tmac_py.base.jit import callable_from_jit, jit
from tmac_py.formats import blocks
from tmac_py.formats.stock import BLOCKS, TYPE_IDS
from tmac_py.values.weights import Array

_STRETCHES = np.linspace(-1, 1, 13, dtype=np.float32)  # in steps, by which a group's range may pass the grid's
_NEIGHBOURS = np.array([0, -1, 1], np.float32)


@dataclass(frozen=True, slots=True)
class _KType:
    encode: Callable[..., Array]
    group_size: int
    levels: tuple[int, int]
    multiples: tuple[int, int]
    """Each pair is the least and the most."""


K_TYPES = {
    TYPE_IDS["Q2_K"]: _KType(blocks.q2_k, 16, (0, 3), (0, 15)),
    TYPE_IDS["Q3_K"]: _KType(blocks.q3_k, 16, (-4, 3), (-32, 31)),
    TYPE_IDS["Q4_K"]: _KType(blocks.q4_k, 32, (0, 15), (0, 63)),
}


@callable_from_jit
def _level(steps: np.float32, lowest: np.float32, highest: np.float32) -> np.float32:
    level = np.float32(np.floor(steps + np.float32(0.5)))
    return lowest if level < lowest else highest if level > highest else level


@callable_from_jit
def _best_grid(values: Array, lowest: np.float32, highest: np.float32) -> tuple[float, float]:
    """Each stretch fixes the levels; the scale and the minimum are then their least-squares fit."""
    size, zero = len(values), np.float32(0)
    least, most, sum_w = min(values.min(), zero), values.max(), float(values.sum())
    extreme = least if -least > most else most
    shift, span, steps = (zero, extreme, lowest) if lowest else (-least, most - least, highest)
    best, best_scale, best_minimum = 0.0, 0.0, float(shift)
    for stretch in _STRETCHES[: len(_STRETCHES) if span else 0]:
        inverse, sum_q, sum_qq, sum_qw = np.float32((steps + stretch) / span), zero, zero, zero
        for col in range(size):
            level = _level((values[col] + shift) * inverse, lowest, highest)
            sum_q, sum_qq, sum_qw = sum_q + level, sum_qq + level * level, sum_qw + level * values[col]
        spread, minimum = float(size * sum_qq - sum_q * sum_q), 0.0
        if not lowest and spread > 0:  # no type stores a negative minimum
            minimum = max(float(sum_q * sum_qw - sum_qq * sum_w) / spread, 0.0)
        scale = float((sum_qw + minimum * sum_q) / sum_qq)
        explained = float(scale * sum_qw - minimum * sum_w)
        if explained > best:
            best, best_scale, best_minimum = explained, scale, minimum
    return best_scale, best_minimum


@jit
def _fit(groups: Array, lowest: np.float32, highest: np.float32, scales: Array, minimums: Array) -> None:
    for index in numba.prange(len(groups)):
        scales[index], minimums[index] = _best_grid(groups[index], lowest, highest)


@jit
def _choose(
    groups: Array, lowest: np.float32, highest: np.float32, scales: Array, minimums: Array, chosen: Array, codes: Array
) -> None:
    """The places of the best pair among each group's storable `scales` and `minimums`, and its levels from 0 up."""
    for index in numba.prange(len(groups)):
        values, best = groups[index], np.inf
        for i in range(scales.shape[1]):
            for j in range(minimums.shape[1]):
                scale, minimum = scales[index, i], minimums[index, j]
                inverse, error = np.float32(1 / scale if scale else 0), np.float32(0)
                for col in range(len(values)):
                    raised = values[col] + minimum
                    off = scale * _level(raised * inverse, lowest, highest) - raised
                    error += off * off
                if error < best:
                    best, chosen[index, 0], chosen[index, 1] = error, i, j
                    for col in range(len(values)):
                        codes[index, col] = _level((values[col] + minimum) * inverse, lowest, highest) - lowest


def _storable(values: Array, multiples: tuple[int, int]) -> tuple[Array, Array]:
    """For [block, group] values: each block's factor, and the multiples of it that lie around each value."""
    factor = blocks.scale_to_extreme(values, max(multiples, key=abs)).astype(np.float16).astype(np.float32)
    nearest = np.rint(values / np.where(factor == 0, np.float32(np.inf), factor))
    return factor, (nearest[..., None] + _NEIGHBOURS).clip(*multiples)


def round_to_k_type(matrix: Array, type_id: int) -> Array:
    """The bytes of each row."""
    kind, block = K_TYPES[type_id], BLOCKS[type_id][0]
    groups, per_block = np.ascontiguousarray(matrix, np.float32).reshape(-1, kind.group_size), block // kind.group_size
    lowest, highest = map(np.float32, kind.levels)
    scales, minimums = np.empty((2, len(groups)), np.float32)
    _fit(groups, lowest, highest, scales, minimums)

    storable = [_storable(x.reshape(-1, per_block), kind.multiples) for x in (scales, minimums)]
    scales, minimums = ((factor[..., None] * multiples).reshape(len(groups), -1) for factor, multiples in storable)
    chosen, codes = np.zeros((len(groups), 2), np.intp), np.zeros(groups.shape, np.uint8)
    _choose(groups, lowest, highest, scales, minimums, chosen, codes)

    parts = []
    for (factor, multiples), places in zip(storable, chosen.T, strict=True):
        parts += [factor, np.take_along_axis(multiples, places.reshape(-1, per_block, 1), 2)[..., 0].astype(np.int16)]
    return kind.encode(codes.reshape(-1, block), *(parts[:2] if lowest else parts)).reshape(len(matrix), -1)
