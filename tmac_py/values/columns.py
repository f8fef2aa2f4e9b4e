"""Rewrites act-order (`g_idx`) and 8-bit weights as *plain* ones, whose columns read the inputs through a map.

Scattered groups are sorted, and padded to one width with columns that read nothing (-1). An 8-bit code becomes two
columns of 4 bits that read the same input. Neither changes a weight.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.values.weights import Array, QuantizedWeight, checked_activations

ColumnMap = NDArray[np.int32]


def column_map(cols: int, groups: int, bits: int, g_idx: Array | None) -> ColumnMap | None:
    if g_idx is None:
        return np.tile(np.arange(cols, dtype=np.int32), 2) if bits == 8 else None
    counts, order = np.bincount(g_idx, minlength=groups), np.argsort(g_idx, kind="stable")
    sorted_map = np.full((groups, -(-counts.max() // 32) * 32), -1, np.int32)
    sorted_map[np.arange(sorted_map.shape[1]) < counts[:, None]] = order
    return np.tile(sorted_map.ravel(), 1 + (bits == 8))


def as_plain(weight: QuantizedWeight) -> tuple[QuantizedWeight, ColumnMap | None]:
    inputs = column_map(weight.shape[1], weight.scales.shape[1], weight.bits, weight.g_idx)
    if inputs is None:
        return weight, None
    if weight.bits < 8:
        return replace(weight, codes=weight.codes.take(inputs, 1), g_idx=None), inputs
    codes, scales = weight.codes.take(inputs[: len(inputs) // 2], 1), weight.scales.astype(np.float32)
    # scale * (code - zero) = 16 * scale * (high - (zero - 8) / 16) + scale * (low - 8)
    zero_points = np.hstack([(weight.zero_points.astype(np.float32) - 8) / 16, np.full(scales.shape, 8, np.float32)])
    return QuantizedWeight(
        np.hstack([codes >> 4, codes & 15]), np.hstack([16 * scales, scales]), zero_points, 4
    ), inputs


def from_plain(plain: QuantizedWeight, inputs: ColumnMap, width: int) -> QuantizedWeight:
    """The inverse of `as_plain`."""
    codes, scales, zero_points, bits = plain.codes, plain.scales, plain.zero_points, plain.bits
    if np.count_nonzero(inputs >= 0) == 2 * width:
        high, low = np.hsplit(codes, 2)
        codes, inputs, bits = (high << 4 | low).astype(np.uint8), inputs[: len(inputs) // 2], 8
        scales, zero_points = np.hsplit(scales, 2)[1], 16 * np.hsplit(zero_points, 2)[0] + 8
    columns = np.argsort(inputs, kind="stable")[-width:]
    g_idx = columns // plain.group_size
    return QuantizedWeight(codes[:, columns], scales, zero_points, bits, g_idx=g_idx, levels=plain.levels)


def plain_operands(x: ArrayLike, weight: QuantizedWeight) -> tuple[Array, QuantizedWeight]:
    x = checked_activations(x, weight)
    weight, inputs = as_plain(weight)
    return x if inputs is None else np.where(inputs >= 0, x[..., inputs], 0), weight


def scatter(matrix: Array, inputs: ColumnMap, width: int) -> Array:
    """The matrix that does to x what `matrix` does to the inputs that the map reads from x."""
    result, left = np.zeros((len(matrix), width), matrix.dtype), np.flatnonzero(inputs >= 0)
    while len(left):  # each iteration adds one more column to every input that still has one
        read, first = np.unique(inputs[left], return_index=True)
        result[:, read] += matrix[:, left[first]]
        left = np.delete(left, first)
    return result
