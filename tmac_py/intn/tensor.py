"""Packs and unpacks one tensor, where W = scale * (code - 2**(bits - 1)) - zero, unless it has levels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.base.errors import InputError
from tmac_py.intn.levels import pack_numbers, unpack_numbers
from tmac_py.values.columns import ColumnMap, as_plain, from_plain, scatter
from tmac_py.values.layout import Layout
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import Array, QuantizedWeight, checked_codes, checked_groups, spec_of

Parts = tuple[NDArray[np.uint8], NDArray[np.float32], NDArray[np.float32] | None]

_BIT_OF_EACH_BYTE = np.uint32(0x01010101)
_GATHER = np.uint32(0x10204080)  # moves bit 0 of bytes 0 to 3 to bits 28 to 31
_SCATTER = np.uint32(0x00204081)  # moves bits 0 to 3 to bit 0 of bytes 0 to 3


def _pack_codes(codes: NDArray[np.uint8], layout: Layout) -> NDArray[np.uint8]:
    spec = layout.spec
    quads = codes.view("<u4").reshape(spec.rows // 8, 8, spec.cols // 4)
    nibbles = np.empty((spec.rows // 8, spec.bits, 8, spec.cols // 4), np.uint8)  # [plane row, quad]
    for plane in range(spec.bits):
        for start in range(0, len(quads), 8):  # a few rows at a time stay in cache
            nibbles[start : start + 8, plane] = (quads[start : start + 8] >> plane & _BIT_OF_EACH_BYTE) * _GATHER >> 28
    # [tile, 32 plane rows, half of the byte, byte, block, quad]
    tiles = nibbles.reshape(-1, layout.bm // 32, 2, 16, spec.cols // 4 // layout.kfactor, layout.kfactor)
    return np.ravel((tiles[:, :, 0] | tiles[:, :, 1] << 4).transpose(0, 3, 1, 4, 2)).astype(np.uint8, copy=False)


def _unpack_codes(packed: NDArray[np.uint8], layout: Layout) -> NDArray[np.uint8]:
    spec = layout.spec
    pairs = packed.reshape(-1, spec.cols // 4 // layout.kfactor, layout.bm // 32, layout.kfactor, 16)
    pairs = np.ascontiguousarray(pairs.transpose(0, 2, 4, 1, 3))
    nibbles = np.stack([pairs & 15, pairs >> 4], axis=2).reshape(spec.rows // 8, spec.bits, 8, spec.cols // 4)
    quads = np.zeros((spec.rows // 8, 8, spec.cols // 4), "<u4")
    for plane in range(spec.bits):
        quads |= (nibbles[:, plane] * _SCATTER & _BIT_OF_EACH_BYTE) << plane
    return quads.view(np.uint8).reshape(spec.rows, spec.cols)


def _pack_floats(kinds: list[Array], layout: Layout) -> NDArray[np.uint8]:
    # [kind, tile, 8 rows, row, group]
    floats = np.array(kinds, "<f4").reshape(len(kinds), -1, layout.bm // layout.spec.bits // 8, 8, layout.spec.groups)
    return np.ravel(floats.transpose(1, 4, 2, 0, 3)).view(np.uint8)


def pack(
    codes: ArrayLike, scales: ArrayLike, zeros: ArrayLike | None, bits: int, bm: int, kfactor: int
) -> NDArray[np.uint8]:
    """The tensor's bytes, unpadded.

    `codes` is (M, K). `scales` is (M, G), or (1,) for one scale. `zeros` is (M, G) or None; they are real numbers
    that are subtracted, not zero points.
    """
    bits = int(bits)
    codes, scales = checked_codes(codes, bits), np.asarray(scales)
    rows, cols = codes.shape
    single = scales.size == 1
    kinds = [checked_groups("scales", scales.reshape(1, 1) if single else scales, (1 if single else rows, cols))]
    group_size = 0 if single else cols // scales.shape[1]
    spec = WeightSpec(rows=rows, cols=cols, bits=bits, group_size=group_size, zeros=zeros is not None)
    if zeros is not None:
        kinds.append(checked_groups("zeros", zeros, codes.shape, spec.groups))
    layout = Layout(spec, int(bm), int(kfactor))
    floats = kinds[0].astype("<f4").ravel().view(np.uint8) if single else _pack_floats(kinds, layout)
    return np.concatenate([_pack_codes(codes, layout), floats])


def unpack(
    packed: ArrayLike, *, rows: int, cols: int, bits: int, group_size: int, zeros: bool, bm: int, kfactor: int
) -> Parts:
    """The `codes`, `scales` and `zeros` that `pack` took. A `group_size` of 0 is one scale for the tensor."""
    spec = WeightSpec(rows=rows, cols=cols, bits=bits, group_size=group_size, zeros=zeros)
    return unpack_layout(np.asarray(packed), Layout(spec, bm, kfactor))


def _check_size(packed: Array, layout: Layout) -> None:
    spec = layout.spec
    if packed.dtype != np.uint8 or packed.shape != (layout.nbytes,):
        raise InputError(
            f"A tensor of {spec} takes {layout.nbytes} bytes, not {packed.dtype} of shape {packed.shape}",
            "Check the group size and the zeros",
        )


def unpack_layout(packed: Array, layout: Layout) -> Parts:
    spec = layout.spec
    assert not spec.levels, "Parts has no place for levels"
    _check_size(packed, layout)
    codes, floats = _unpack_codes(packed[: spec.code_bytes], layout), packed[spec.code_bytes :][: 4 * spec.float_count]
    floats = floats.copy().view("<f4")
    if not spec.group_size:
        return codes, floats, None
    floats = floats.reshape(-1, spec.groups, layout.bm // spec.bits // 8, 1 + spec.zeros, 8)
    kinds = floats.transpose(3, 0, 2, 4, 1).reshape(-1, spec.rows, spec.groups)
    return codes, kinds[0], kinds[1] if spec.zeros else None


def zeros_of(weight: QuantizedWeight) -> Array:
    return (weight.zero_points.astype(np.float32) - (1 << (weight.bits - 1))) * weight.scales.astype(np.float32)


def pack_weight(weight: QuantizedWeight, layout: Layout) -> NDArray[np.uint8]:
    weight, inputs = as_plain(weight)
    assert spec_of(weight).levels is layout.spec.levels
    if layout.spec.levels:
        parts = _pack_codes(weight.codes, layout), pack_numbers(weight, layout.spec.zeros)
        return with_map(np.concatenate(parts), inputs)
    zeros, spec = zeros_of(weight), layout.spec
    if weight.scales.dtype == np.float16 and np.abs(zeros).max() <= np.finfo(np.float16).max:
        zeros = zeros.astype(np.float16).astype(np.float32)  # as T-MAC does, so that the bytes are the same
    scales = weight.scales if spec.group_size else weight.scales[0]
    packed = pack(weight.codes, scales, zeros if spec.zeros else None, weight.bits, layout.bm, layout.kfactor)
    return with_map(packed, inputs)


def with_map(packed: NDArray[np.uint8], inputs: ColumnMap | None) -> NDArray[np.uint8]:
    return packed if inputs is None else np.concatenate([packed, inputs.astype("<i4").view(np.uint8)])


def read_map(packed: Array, layout: Layout) -> ColumnMap:
    inputs: ColumnMap = packed[-4 * layout.spec.cols :].copy().view("<i4")
    if inputs.min() < -1 or inputs.max() >= layout.inputs or np.bincount(inputs[inputs >= 0]).max(initial=0) > 2:
        raise InputError("A tensor's column map is damaged", "Pack the model again with `tmac pack`")
    return inputs


def rows_before_padding(packed: Array, layout: Layout) -> int:
    """A layout does not record the unpadded rows, but a row of padding has only zeros for codes and scales."""
    if layout.spec.levels:
        codes, scales = (weight := _with_levels(packed, layout)).codes, weight.scales
    else:
        codes, scales, _ = unpack_layout(packed, layout)
    return 1 + int(np.flatnonzero(codes.any(axis=1) | scales.any(axis=-1)).max(initial=-1))


def _with_levels(packed: Array, layout: Layout) -> QuantizedWeight:
    spec = layout.spec
    _check_size(packed, layout)
    scales, zero_points, levels = unpack_numbers(packed[spec.code_bytes :], spec)
    codes = _unpack_codes(packed[: spec.code_bytes], layout)
    return QuantizedWeight(codes, scales, zero_points, spec.bits, levels=levels)


def _even_matrix(packed: Array, layout: Layout) -> NDArray[np.float32]:
    spec = layout.spec
    codes, scales, zeros = unpack_layout(packed, layout)
    grouped = codes.reshape(spec.rows, spec.groups, -1).astype(np.float32)
    grouped -= 2 ** (spec.bits - 1)
    grouped *= scales[..., None]
    if zeros is not None:
        grouped -= zeros[..., None]
    return grouped.reshape(spec.rows, spec.cols)


def dequantize(packed: Array, layout: Layout) -> NDArray[np.float32]:
    matrix = _with_levels(packed, layout).dequantize() if layout.spec.levels else _even_matrix(packed, layout)
    return scatter(matrix, read_map(packed, layout), layout.inputs) if layout.inputs else matrix


def _even_weight(packed: Array, layout: Layout) -> QuantizedWeight:
    spec = layout.spec
    codes, scales, zeros = unpack_layout(packed, layout)
    scales = np.broadcast_to(scales, (spec.rows, spec.groups))
    # A group without a scale is its zero alone, which a zero point can only express beside a scale.
    scales = np.where(scales == 0, np.float32(1e-20), scales)
    zero_points = (1 << (spec.bits - 1)) + (np.zeros_like(scales) if zeros is None else zeros / scales)
    return QuantizedWeight(codes, scales, zero_points, spec.bits)


def unpack_weight(packed: Array, layout: Layout) -> QuantizedWeight:
    """The inverse of `pack_weight`."""
    weight = (_with_levels if layout.spec.levels else _even_weight)(packed, layout)
    return from_plain(weight, read_map(packed, layout), layout.inputs) if layout.inputs else weight
