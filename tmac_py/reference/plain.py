"""The reference in NumPy, written to read like the maths."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.base.errors import InputError
from tmac_py.reference.outliers import take_outliers
from tmac_py.reference.tables import Tables
from tmac_py.values.columns import plain_operands
from tmac_py.values.weights import Array, QuantizedWeight, checked_activations

SIGNS = 2 * ((np.arange(16)[:, None] >> np.arange(4)) & 1) - 1  # [index, 4], each -1 or +1


def nmse(result: ArrayLike, expected: ArrayLike) -> float:
    """The squared error over the squared signal. NaN in either gives NaN, which fails every `<=`."""
    result, expected = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    if result.shape != expected.shape:
        raise InputError(f"Cannot compare shapes {result.shape} and {expected.shape}", "Give arrays of one shape")
    noise = np.square(result - expected).sum()
    with np.errstate(divide="ignore"):
        return 0.0 if noise == 0 else float(noise / np.square(expected).sum())


def dequantized_matmul(x: ArrayLike, weight: QuantizedWeight) -> NDArray[np.float64]:
    """x @ W.T in float64."""
    return checked_activations(x, weight).astype(np.float64) @ weight.dequantize().astype(np.float64).T


def widths_of(weight: QuantizedWeight, tables: Tables) -> tuple[int, int]:
    """The columns of a block, which share a step, and of a sub-block, which also share a scale and one integer sum."""
    if weight.levels is not None:
        raise InputError(
            "The reference's tables are for evenly spaced codes, and this weight has levels",
            "Use the generated kernels or dequantized_matmul, without other settings of the tables",
        )
    if tables.block_cols is None and weight.group_size % 32:
        raise InputError(f"Groups of {weight.group_size} are not a multiple of 32", "Use groups of 32, 64 or 128")
    block_cols = tables.block_cols or (32 if weight.group_size % 64 else 64)
    sub_block_cols = math.gcd(block_cols, weight.group_size)
    if weight.shape[1] % block_cols or sub_block_cols % 4:
        raise InputError(
            f"{weight.shape[1]} columns in groups of {weight.group_size} do not split into blocks of {block_cols}",
            "Use a block that divides the columns",
        )
    if tables.fast_aggregation and sub_block_cols.bit_count() != 1:
        raise InputError(
            f"Fast aggregation cannot halve runs of {sub_block_cols} columns", "Use blocks of a power of two"
        )
    return block_cols, sub_block_cols


def build_tables(x: ArrayLike, block_cols: int, bits: int = 8) -> tuple[Array, NDArray[np.float64]]:
    """tables[..., block, quad, index] * steps[..., block] ~ sum_j SIGNS[index, j] * x[..., 4 * quad + j]"""
    x, largest = np.asarray(x, np.float64), 2 ** (Tables(bits=bits).bits - 1) - 1
    with np.errstate(invalid="ignore", divide="ignore"):
        exact = x.reshape(*x.shape[:-1], -1, block_cols // 4, 4) @ SIGNS.T
        steps = np.abs(exact).max(axis=(-1, -2)) / largest
        return np.nan_to_num(np.rint(exact / steps[..., None, None])).astype(np.min_scalar_type(-largest)), steps


def _averaged_sum(entries: Array) -> Array:
    """Along the last axis. Each halving rounds up by a quarter on average, which is taken off at the end."""
    count = entries.shape[-1]
    while entries.shape[-1] > 1:
        entries = (entries[..., 0::2].astype(np.int32) + entries[..., 1::2] + 1) >> 1
    return np.asarray(count * (entries[..., 0] - math.log2(count) / 4))


def table_matmul(x: ArrayLike, weight: QuantizedWeight, tables: Tables | None = None) -> NDArray[np.float64]:
    """x @ W.T by tables, since code - midpoint = sum_plane 2**(plane - 1) * sign[plane]."""
    (x, weight), tables = plain_operands(x, weight), tables or Tables()
    (rows, cols), (block_cols, sub_block_cols) = weight.shape, widths_of(weight, tables)
    x, exact_part = (x, 0.0) if tables.round_outliers else take_outliers(x, weight)
    sub_blocks, quads, planes = cols // sub_block_cols, sub_block_cols // 4, np.arange(weight.bits)
    plane_bits = weight.codes.reshape(rows, sub_blocks, quads, 4) >> planes[:, None, None, None, None] & 1
    indices = plane_bits @ (1 << np.arange(4))  # [plane, row, sub_block, quad]
    scales, zero_points = (
        np.repeat(values.astype(np.float64), weight.group_size // sub_block_cols, axis=1)  # [row, sub_block]
        for values in (weight.scales, weight.zero_points)
    )
    midpoint = (2**weight.bits - 1) / 2

    y = np.empty((x.size // cols, rows))
    for token, activations in enumerate(x.reshape(-1, cols).astype(np.float64)):
        entries, steps = build_tables(activations, block_cols, tables.bits)
        found = entries.reshape(sub_blocks, quads, 16)[np.arange(sub_blocks)[:, None], np.arange(quads), indices]
        totals = _averaged_sum(found) if tables.fast_aggregation else found.sum(axis=-1)  # [plane, row, sub_block]
        centred_dots = steps.repeat(block_cols // sub_block_cols) * np.tensordot(2.0 ** (planes - 1), totals, 1)
        sums = activations.reshape(sub_blocks, -1).sum(axis=-1)
        y[token] = (scales * (centred_dots + (midpoint - zero_points) * sums)).sum(axis=-1)
    return y.reshape(*x.shape[:-1], rows) + exact_part
