"""The same two references in numba, for layers too large to expand in NumPy."""

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.columns import plain_operands
from tmac_py.jit import jit
from tmac_py.reference.plain import block_cols_of, build_tables
from tmac_py.weights import Array, QuantizedWeight


@jit
def _dequantized(x: Array, codes: Array, scales: Array, zero_points: Array, y: Array) -> None:
    width = codes.shape[1] // scales.shape[1]
    for row in numba.prange(codes.shape[0]):
        for token in range(x.shape[0]):
            total = 0.0
            for group in range(scales.shape[1]):
                dot = 0.0
                for col in range(group * width, (group + 1) * width):
                    dot += (codes[row, col] - zero_points[row, group]) * x[token, col]
                total += scales[row, group] * dot
            y[token, row] = total


@jit
def _by_tables(
    tables: Array, steps: Array, sums: Array, codes: Array, scales: Array, zero_points: Array, bits: int, y: Array
) -> None:
    tokens, blocks, quads = tables.shape[:3]
    midpoint = (2**bits - 1) / 2
    for row in numba.prange(codes.shape[0]):
        indices = np.zeros((bits, blocks * quads), np.uint8)
        for plane in range(bits):
            for col in range(codes.shape[1]):
                indices[plane, col >> 2] |= (codes[row, col] >> plane & 1) << (col & 3)
        for token in range(tokens):
            total = 0.0
            for block in range(blocks):
                found = 0
                for plane in range(bits):
                    for quad in range(quads):
                        found += tables[token, block, quad, indices[plane, block * quads + quad]] * (1 << plane)
                group = block * scales.shape[1] // blocks
                offset = (midpoint - zero_points[row, group]) * sums[token, block]
                total += scales[row, group] * (steps[token, block] * found / 2 + offset)
            y[token, row] = total


def _operands(x: Array, weight: QuantizedWeight) -> tuple[Array, tuple[Array, Array, Array], Array]:
    arrays = weight.codes, weight.scales.astype(np.float64), weight.zero_points.astype(np.float64)
    return x.reshape(-1, weight.shape[1]).astype(np.float64), arrays, np.empty((*x.shape[:-1], weight.shape[0]))


def fast_dequantized_matmul(x: ArrayLike, weight: QuantizedWeight) -> NDArray[np.float64]:
    tokens, arrays, y = _operands(*plain_operands(x, weight))
    _dequantized(tokens, *arrays, y.reshape(-1, weight.shape[0]))
    return y


def fast_table_matmul(x: ArrayLike, weight: QuantizedWeight) -> NDArray[np.float64]:
    x, weight = plain_operands(x, weight)
    tokens, arrays, y = _operands(x, weight)
    if len(tokens):
        tables, steps = build_tables(tokens, block_cols_of(weight))
        sums = tokens.reshape(*steps.shape, -1).sum(axis=-1)
        _by_tables(tables, steps, sums, *arrays, weight.bits, y.reshape(-1, weight.shape[0]))
    return y
