"""Fits a matrix of codes into a stock type, where W = scale * level - minimum, and says how far off that is."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tmac_py.formats.block_weight import BLOCK_TYPES, BlockType
from tmac_py.values.weights import Array, QuantizedWeight

_WHOLE = 0.02  # a zero point this near a whole number was one, before INT_N's float16 rounding


STOCK_TYPES = [kind for kind in BLOCK_TYPES.values() if kind.bits not in (5, 6) and not kind.levels]
"""Those that even codes of 1 to 4 or 8 bits can become, smallest first."""


@dataclass(frozen=True, slots=True)
class Fit:
    encode: Callable[[], Array]
    nmse: float


def _half(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float16).astype(np.float32)


def _multiples(values: Array, top: int) -> tuple[Array, Array]:
    """[block, value] ~ d[block] * whole numbers of at most `top`. With few values, a lower top often fits better."""
    peak = np.maximum(np.abs(values).max(axis=1, keepdims=True), np.float32(1e-30))
    best_d, best_error = peak, np.full_like(peak, np.inf)
    for steps in range(top, max(top // 2, top - 16), -1):
        whole = np.rint(values / peak * steps)
        d = _half((values * whole).sum(1, keepdims=True) / np.maximum((whole * whole).sum(1, keepdims=True), 1))
        error = np.square((values - d * whole) / peak).sum(axis=1, keepdims=True)
        best_d, best_error = np.where(error < best_error, d, best_d), np.fmin(error, best_error)
    return best_d, np.rint(values / np.where(best_d > 0, best_d, 1)).clip(-top, top).astype(np.int16)


def fit(weight: QuantizedWeight, stock: BlockType) -> Fit | None:
    """None if the type cannot keep the codes."""
    block, rows = stock.block_cols, weight.shape[0]
    span = math.gcd(weight.group_size, block)  # columns that share a scale and a zero point in both forms
    if weight.shape[1] % block or span % (stock.sub_block or block):
        return None
    scales, points = (
        np.repeat(x.astype(np.float32), weight.group_size // span, 1) for x in (weight.scales, weight.zero_points)
    )
    scales, points, codes = (
        scales.reshape(-1, block // span),
        points.reshape(-1, block // span),
        weight.codes.reshape(-1, block // span, span),
    )
    if stock.centre is None:  # a K type's scales are unsigned, so a negative one turns its codes around
        shift, signs = np.where(scales < 0, 2**weight.bits - 1, 0), np.where(scales < 0, -1, 1)
    else:
        # The levels lie unevenly about the centre, so codes that do not fit may do so when they are turned around.
        shift = np.rint(stock.centre - points)
        signs = np.where((codes.min(axis=-1) + shift < 0) | (codes.max(axis=-1) + shift > stock.top), -1, 1)
        shift = np.rint(stock.centre - signs * points)
        if np.abs(stock.centre - signs * points - shift).max() > _WHOLE * max(1, 2**weight.bits / 16):
            return None
    ends = [signs * codes.min(axis=-1) + shift, signs * codes.max(axis=-1) + shift]
    if np.min(ends) < 0 or np.max(ends) > stock.top:
        return None
    levels = codes * signs.astype(np.int8).view(np.uint8)[..., None] + (shift % 256).astype(np.uint8)[..., None]
    wanted_scales, wanted_mins = scales * signs.astype(np.float32), scales * (points + signs * shift).astype(np.float32)
    mean = levels.mean(axis=-1, dtype=np.float32)
    variance = np.einsum("...k,...k", levels, levels, dtype=np.float32) / span - mean * mean

    def stored(values: Array) -> tuple[Array, list[Array]]:
        if not stock.sub_block:
            halves = _half(values)
            return halves, [halves]
        d, whole = _multiples(values, stock.sub_top)
        return d * whole, [d, np.repeat(whole, span // stock.sub_block, axis=1)]

    got_scales, qparams = stored(wanted_scales)
    got_mins = got_scales * (stock.centre or 0)
    if stock.centre is None:  # the minimum makes up for its scale's error at the mean level
        mins = wanted_mins + (got_scales - wanted_scales) * mean
        got_mins, more = stored(np.maximum(mins, 0) if stock.sub_block else mins)
        qparams += more

    def energy(scale: Array, minimum: Array) -> float:
        return float((scale * scale * variance + np.square(scale * mean - minimum)).sum(dtype=np.float64))

    noise = energy(got_scales - wanted_scales, got_mins - wanted_mins)
    nmse = noise / max(energy(wanted_scales, wanted_mins), 1e-300)
    return Fit(lambda: stock.encode(levels.reshape(-1, block), *qparams).reshape(rows, -1), nmse)
