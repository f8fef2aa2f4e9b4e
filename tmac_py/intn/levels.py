"""The floats of a tensor with levels, where W = tensor_scale * scale * (levels[code] - zero_point)."""

import math

import numpy as np
from numpy.typing import NDArray

from tmac_py.base.errors import InputError
from tmac_py.values.scale_format import Levels
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import Array, QuantizedWeight

_TOP = 2.0**15  # the largest power of two in float16


def _scale_for(*arrays: Array) -> float:
    """The power of two that brings their largest magnitude to the top of float16's range."""
    amax = max(float(np.abs(x).max()) for x in arrays)
    return 2.0 ** math.ceil(math.log2(amax)) / _TOP if amax else 1 / _TOP


def pack_numbers(weight: QuantizedWeight, has_zeros: bool) -> NDArray[np.uint8]:
    scales, zero_points, levels = (
        np.asarray(x, np.float64) for x in (weight.scales, weight.zero_points, weight.levels)
    )
    if has_zeros and (levels.min() > 0 or levels.max() < 0):  # or rounding would lose what their difference keeps
        least = levels.min(axis=-1, keepdims=True)
        levels, zero_points = levels - least, zero_points - least
    of_scales, of_levels = _scale_for(scales), _scale_for(levels, zero_points)
    if not 2.0**-149 <= (tensor_scale := of_scales * of_levels) <= 2.0**97:
        raise InputError("The scales times the levels are out of float32's range", "Check where they came from")
    qparams = np.stack([scales / of_scales, zero_points / of_levels][: 1 + has_zeros], axis=-1)
    halves = np.concatenate([qparams.ravel(), levels.ravel() / of_levels]).astype("<f2")
    return np.concatenate([halves.view(np.uint8), np.array([tensor_scale], "<f4").view(np.uint8)])


def unpack_numbers(packed: Array, spec: WeightSpec) -> tuple[Array, Array, Array]:
    """The scales, the zero points and the levels, from the bytes after the codes. The last two lie within -1 and 1."""
    size = 2 * (spec.float_count + spec.level_count)
    halves = packed[:size].copy().view("<f2").astype(np.float32)
    tensor_scale = packed[size : size + 4].copy().view("<f4")[0]
    qparams, levels = halves[: spec.float_count].reshape(spec.rows, spec.groups, -1), halves[spec.float_count :] / _TOP
    zero_points = qparams[..., 1] / _TOP if spec.zeros else np.zeros_like(qparams[..., 0])
    with np.errstate(over="ignore", invalid="ignore"):  # of a damaged tensor, which its reader then refuses
        scales = qparams[..., 0] * _TOP * tensor_scale
    return scales, zero_points, levels.reshape(spec.rows, 4) if spec.levels is Levels.OF_ROWS else levels
