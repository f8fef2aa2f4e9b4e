"""The reference in NumPy, written to read like the maths."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.columns import plain_operands
from tmac_py.errors import InputError
from tmac_py.weights import QuantizedWeight, checked_activations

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


def block_cols_of(weight: QuantizedWeight) -> int:
    """How many activations share one table step."""
    if weight.group_size % 32:
        raise InputError(f"Groups of {weight.group_size} are not a multiple of 32", "Use groups of 32, 64 or 128")
    return 32 if weight.group_size % 64 else 64


def build_tables(x: ArrayLike, block_cols: int) -> tuple[NDArray[np.int8], NDArray[np.float64]]:
    """tables[..., block, quad, index] * steps[..., block] ~ sum_j SIGNS[index, j] * x[..., 4 * quad + j]"""
    x = np.asarray(x, np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        exact = x.reshape(*x.shape[:-1], -1, block_cols // 4, 4) @ SIGNS.T
        steps = np.abs(exact).max(axis=(-1, -2)) / 127
        return np.nan_to_num(np.rint(exact / steps[..., None, None])).astype(np.int8), steps


def table_matmul(x: ArrayLike, weight: QuantizedWeight) -> NDArray[np.float64]:
    """x @ W.T by int8 tables, since code - midpoint = sum_plane 2**(plane - 1) * sign[plane]."""
    x, weight = plain_operands(x, weight)
    (rows, cols), block_cols = weight.shape, block_cols_of(weight)
    blocks, quads, planes = cols // block_cols, block_cols // 4, np.arange(weight.bits)
    plane_bits = weight.codes.reshape(rows, blocks, quads, 4) >> planes[:, None, None, None, None] & 1
    indices = plane_bits @ (1 << np.arange(4))  # [plane, row, block, quad]
    scales, zero_points = (
        np.repeat(values.astype(np.float64), weight.group_size // block_cols, axis=1)  # [row, block]
        for values in (weight.scales, weight.zero_points)
    )
    midpoint = (2**weight.bits - 1) / 2

    y = np.empty((x.size // cols, rows))
    for token, activations in enumerate(x.reshape(-1, cols).astype(np.float64)):
        tables, steps = build_tables(activations, block_cols)
        found = tables[np.arange(blocks)[:, None], np.arange(quads), indices].sum(axis=-1)  # [plane, row, block]
        centred_dots = steps * np.tensordot(2.0 ** (planes - 1), found, 1)  # [row, block]
        sums = activations.reshape(blocks, -1).sum(axis=-1)
        y[token] = (scales * (centred_dots + (midpoint - zero_points) * sums)).sum(axis=-1)
    return y.reshape(*x.shape[:-1], rows)
