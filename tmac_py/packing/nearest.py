"""Round to nearest, with a search for the clipping that gives each group the least squared error."""

from collections.abc import Iterable

import numba
import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.base.jit import jit
from tmac_py.values.weights import Array, QuantizedWeight

GROUP_SIZES = (128, 64, 32)
_TIGHTEST_CLIP = {1: 0.2, 2: 0.35, 3: 0.55, 4: 0.75}  # share of the range; the best lies above it
_CLIPS = 12


def fitting_group_size(widths: Iterable[int], wanted: int | None = None) -> int:
    distinct = sorted(set(widths))
    for size in (wanted,) if wanted else GROUP_SIZES:
        if all(width % size == 0 for width in distinct):
            return size
    raise InputError(
        f"The model's widths {distinct} do not all split into groups of {wanted or min(GROUP_SIZES)}",
        "Use a smaller --group-size" if wanted else "Use a model whose widths are multiples of 32",
    )


@jit
def _search(groups: Array, top: np.float32, clips: Array, codes: Array, scales: Array, lows: Array) -> None:
    """Each clipping fixes the codes; the scale and the lowest level are then their least-squares fit."""
    size, zero, half = groups.shape[1], np.float32(0), np.float32(0.5)
    for index in numba.prange(len(groups)):
        values = groups[index]
        least, most, mean = values.min(), values.max(), np.float32(values.sum() / size)
        scale, low, best = np.float32((most - least) / top), least, 0.0
        for clip in clips if most > least else clips[:0]:
            start, inverse = (least - mean) * clip, top / ((most - least) * clip)
            sum_q, sum_qq, sum_qw = zero, zero, zero
            for col in range(size):
                centred = values[col] - mean
                code = np.floor((centred - start) * inverse + half)
                code = zero if code < zero else top if code > top else code
                sum_q, sum_qq, sum_qw = sum_q + code, sum_qq + code * code, sum_qw + code * centred
            spread = sum_qq - sum_q * sum_q / size
            explained = np.float64(sum_qw) ** 2 / spread if spread > 0 else 0.0
            if explained > best:
                best, scale = explained, np.float32(sum_qw / spread)
                low = np.float32(mean - scale * sum_q / size)
        if scale == 0:
            scale = abs(low) if low != 0 else np.float32(1e-30)
        scales[index], lows[index] = scale, low
        for col in range(size):
            codes[index, col] = min(max(np.floor((values[col] - low) / scale + half), zero), top)


def round_to_nearest(matrix: Array, bits: int, group_size: int) -> QuantizedWeight:
    """Zero points come out fractional, which INT_N stores at no extra cost."""
    groups = np.ascontiguousarray(matrix, np.float32).reshape(-1, group_size)
    if not np.isfinite(groups).all():
        raise InputError("Some weights are infinite or NaN", "Download the checkpoint again")
    codes, scales, lows = np.empty(groups.shape, np.uint8), *np.empty((2, len(groups)), np.float32)
    clips = np.linspace(1, _TIGHTEST_CLIP[bits], _CLIPS, dtype=np.float32)
    _search(groups, np.float32(2**bits - 1), clips, codes, scales, lows)
    rows = len(matrix)
    return QuantizedWeight(codes.reshape(rows, -1), scales.reshape(rows, -1), (-lows / scales).reshape(rows, -1), bits)
