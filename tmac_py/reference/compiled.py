"""The same two references in numba, for layers too large to expand in NumPy."""

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.base.jit import jit
from tmac_py.reference.outliers import take_outliers
from tmac_py.reference.plain import build_tables, widths_of
from tmac_py.reference.tables import Tables
from tmac_py.values.columns import plain_operands
from tmac_py.values.weights import Array, QuantizedWeight

_TOKENS_AT_ONCE = 128


@jit
def _dequantized(x: Array, codes: Array, scales: Array, zero_points: Array, levels: Array, y: Array) -> None:
    width = codes.shape[1] // scales.shape[1]
    for row in numba.prange(codes.shape[0]):
        for token in range(x.shape[0]):
            total = 0.0
            for group in range(scales.shape[1]):
                dot = 0.0
                for col in range(group * width, (group + 1) * width):
                    dot += (levels[row, codes[row, col]] - zero_points[row, group]) * x[token, col]
                total += scales[row, group] * dot
            y[token, row] = total


@jit
def _by_tables(
    entries: Array, steps: Array, sums: Array, weight: tuple[Array, Array, Array], bits: int, averages: bool, y: Array
) -> None:
    """Tokens are the last axis of everything, so that one index selects a vector of entries."""
    codes, scales, zero_points = weight
    sub_blocks, quads, _, tokens = entries.shape
    for row in numba.prange(codes.shape[0]):
        found = np.empty((quads, tokens), np.int32)
        y[row] = 0
        for sub_block in range(sub_blocks):
            group = sub_block * scales.shape[1] // sub_blocks
            for plane in range(bits):
                total = found[0]
                total[:] = 0
                for quad in range(quads):
                    index = 0
                    for bit in range(4):
                        index |= (codes[row, 4 * (sub_block * quads + quad) + bit] >> plane & 1) << bit
                    looked_up, own = entries[sub_block, quad, index], found[quad]
                    for token in range(tokens if averages else 0):
                        own[token] = looked_up[token]
                    for token in range(0 if averages else tokens):
                        total[token] += looked_up[token]
                span, bias = 1, 0.0
                while averages and span < quads:
                    for quad in range(0, quads, 2 * span):
                        left, right = found[quad], found[quad + span]
                        for token in range(tokens):
                            left[token] = (left[token] + right[token] + 1) >> 1
                    span, bias = 2 * span, bias + 0.25
                multiplier = scales[row, group] * span * (1 << plane) / 2
                for token in range(tokens):
                    y[row, token] += multiplier * steps[sub_block, token] * (total[token] - bias)
            offset = scales[row, group] * ((2**bits - 1) / 2 - zero_points[row, group])
            for token in range(tokens):
                y[row, token] += offset * sums[sub_block, token]


def _operands(x: Array, weight: QuantizedWeight) -> tuple[Array, tuple[Array, Array, Array], Array]:
    arrays = weight.codes, weight.scales.astype(np.float64), weight.zero_points.astype(np.float64)
    return x.reshape(-1, weight.shape[1]).astype(np.float64), arrays, np.empty((*x.shape[:-1], weight.shape[0]))


def fast_dequantized_matmul(x: ArrayLike, weight: QuantizedWeight) -> NDArray[np.float64]:
    x, weight = plain_operands(x, weight)
    tokens, arrays, y = _operands(x, weight)
    levels = np.empty((weight.shape[0], 1 << weight.bits))
    levels[:] = np.arange(1 << weight.bits) if weight.levels is None else weight.levels
    _dequantized(tokens, *arrays, levels, y.reshape(-1, weight.shape[0]))
    return y


def fast_table_matmul(x: ArrayLike, weight: QuantizedWeight, tables: Tables | None = None) -> NDArray[np.float64]:
    (x, weight), tables = plain_operands(x, weight), tables or Tables()
    x, exact_part = (x, 0.0) if tables.round_outliers else take_outliers(x, weight)
    (tokens, arrays, y), (block_cols, sub_block_cols) = _operands(x, weight), widths_of(weight, tables)
    for start in range(0, len(tokens), _TOKENS_AT_ONCE):
        part = tokens[start : start + _TOKENS_AT_ONCE].reshape(-1, weight.shape[1] // sub_block_cols, sub_block_cols)
        entries, steps = build_tables(part.reshape(len(part), -1), block_cols, tables.bits)
        entries = entries.reshape(*part.shape[:2], -1, 16).astype(np.int16)
        steps = steps.repeat(block_cols // sub_block_cols, 1)
        inputs = [np.moveaxis(array, 0, -1).copy() for array in (entries, steps, part.sum(axis=-1))]
        result = np.empty((weight.shape[0], len(part)))
        _by_tables(inputs[0], inputs[1], inputs[2], arrays, weight.bits, tables.fast_aggregation, result)
        y.reshape(-1, weight.shape[0])[start : start + len(part)] = result.T
    return y + exact_part
