"""Round to nearest, with a search for the clipping that gives each group the least squared error."""

from collections.abc import Callable, Iterable, Sequence

import numba
import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.base.jit import jit
from tmac_py.convert.bitdistiller import round_as_bitdistiller
from tmac_py.values.weights import Array, QuantizedWeight

GROUP_SIZES = (128, 64, 32)
_TIGHTEST_CLIP = {1: 0.2, 2: 0.35, 3: 0.55, 4: 0.75}  # share of the range; the best lies above it
_CLIPS = 12
_OFF_GRID = 0.07  # of a step, which bfloat16's rounding of 4-bit levels stays under
_SAMPLED_MATRICES, _SAMPLED_ROWS = 16, slice(4)
Readers = Sequence[tuple[int, Callable[[slice], Array]]]
"""For each matrix, its width and a reader of its rows."""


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
def _count_steps(groups: Array, top: int, steps: Array) -> None:
    """For each group that lies on a grid, the steps from its least value to its most. For the others, 0."""
    for index in numba.prange(len(groups)):
        values = groups[index]
        least, span = values.min(), values.max() - values.min()
        steps[index] = 0 if span else 1
        for count in range(1, top + 1 if span else 0):
            col = 0
            while col < len(values) and abs(((values[col] - least) * count / span + 0.5) % 1 - 0.5) < _OFF_GRID:
                col += 1
            if col == len(values):
                steps[index] = count
                break


def _grid_steps(groups: Array, bits: int) -> Array:
    _count_steps(groups, 2**bits - 1, steps := np.empty(len(groups), np.uint8))
    return steps


def lies_on_grid(matrix: Array, bits: int, group_size: int) -> bool:
    return bool(_grid_steps(np.ascontiguousarray(matrix, np.float32).reshape(-1, group_size), bits).all())


def _samples(matrices: Readers) -> list[Array]:
    return [read(_SAMPLED_ROWS) for _, read in matrices[:: len(matrices) // _SAMPLED_MATRICES + 1]]


def was_quantized(matrices: Readers, bits: int) -> bool:
    """Whether the floats lie on a grid that INT_N keeps exactly."""
    size = min(GROUP_SIZES)
    return any(x.any() and lies_on_grid(x, bits, size) for x in _samples([x for x in matrices if not x[0] % size]))


def group_size_for(matrices: Readers, bits: int, wanted: int | None) -> int:
    """The largest size that fits, unless the weights were quantized before, and a smaller one keeps them exact."""
    largest = fitting_group_size((width for width, _ in matrices), wanted)
    sizes = [size for size in GROUP_SIZES if size <= largest and not wanted]
    samples = _samples(matrices) if sizes else []
    return min(
        (next((size for size in sizes if lies_on_grid(x, bits, size)), largest) for x in samples), default=largest
    )


@jit
def _search(
    groups: Array, top: np.float32, clips: Array, steps: Array, codes: Array, scales: Array, lows: Array
) -> None:
    """Each clipping fixes the codes; the scale and the lowest level are then their least-squares fit. A group that
    lies on a grid keeps its steps."""
    size, zero, half = groups.shape[1], np.float32(0), np.float32(0.5)
    for index in numba.prange(len(groups)):
        values = groups[index]
        least, most, mean = values.min(), values.max(), np.float32(values.sum() / size)
        scale, low, best = np.float32((most - least) / top), least, 0.0
        span = np.float32(steps[index]) if steps[index] else top
        for clip in clips[: 0 if most == least else 1 if steps[index] else len(clips)]:
            start, inverse = (least - mean) * clip, span / ((most - least) * clip)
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
    _search(groups, np.float32(2**bits - 1), clips, _grid_steps(groups, bits), codes, scales, lows)
    rows = len(matrix)
    return QuantizedWeight(codes.reshape(rows, -1), scales.reshape(rows, -1), (-lows / scales).reshape(rows, -1), bits)


def rounding_of(name: str | None) -> Callable[[Array, int, int], QuantizedWeight]:
    return round_as_bitdistiller if name == "bitdistiller" else round_to_nearest
