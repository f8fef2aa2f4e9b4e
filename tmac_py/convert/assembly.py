"""Puts one tensor of the file together from a checkpoint's matrices, as INT_N or as a stock type."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.layer_format import LayerInfo
from tmac_py.convert.converter import Part, Placement
from tmac_py.convert.layers import Layer
from tmac_py.convert.stock_types import ROWS_AT_ONCE, as_stock_type
from tmac_py.intn.tensor import pack_weight
from tmac_py.values.layout import Layout, smallest_bm
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import Array, QuantizedWeight, joined_rows, rows_of


def _by_expert(place: Placement) -> Iterator[list[Part]]:
    parts: list[Part] = []
    for part in place.parts:
        parts.append(part)
        if sum(len(own.rows) for own in parts) == place.shape[-2]:
            yield parts
            parts = []


def _groups_after(info: LayerInfo, columns: Array) -> tuple[Array, bool]:
    """The group of each of the file's columns, and whether the groups are still even runs."""
    size = info.group_size or info.cols
    groups = columns // size if info.g_idx is None else info.g_idx[columns]
    return groups, info.g_idx is None and bool((np.ptp(groups.reshape(-1, size), axis=1) == 0).all())


def _moved(weight: QuantizedWeight, info: LayerInfo, columns: Array) -> QuantizedWeight:
    groups, is_even = _groups_after(info, columns)
    if not is_even:
        return replace(weight, codes=weight.codes[:, columns], g_idx=groups)
    order = groups[:: weight.group_size]
    scales, zero_points = weight.scales[:, order], weight.zero_points[:, order]
    return replace(weight, codes=weight.codes[:, columns], scales=scales, zero_points=zero_points)


def _grouping(info: LayerInfo) -> tuple[object, ...]:
    """All that the parts of one matrix must share."""
    groups = None if info.g_idx is None else info.g_idx.astype(np.int32).tobytes()
    return info.bits, info.group_size, groups, info.levels, info.shared_levels


def _joined_info(parts: list[Part], place: Placement, layers: dict[str, Layer]) -> LayerInfo | None:
    infos = [layers[part.matrix.key].info for part in parts]
    first = replace(infos[0], rows=place.shape[-2], zeros=any(info.zeros for info in infos))
    if len(set(map(_grouping, infos))) > 1 or (len(infos) > 1 and not first.group_size):  # each has its one scale
        return None
    if place.columns is None:
        return first
    groups, is_even = _groups_after(first, place.columns)
    return first if is_even else replace(first, g_idx=groups)


def is_quantized(place: Placement, layers: dict[str, Layer]) -> bool:
    return not place.is_float32 and all(part.matrix.key in layers for part in place.parts)


def int_n_spec(place: Placement, layers: dict[str, Layer]) -> tuple[WeightSpec, int] | None:
    """With a layout's `inputs`. None unless its matrices are all quantized alike, and INT_N can hold its rows."""
    if not is_quantized(place, layers):
        return None
    infos = [_joined_info(parts, place, layers) for parts in _by_expert(place)]
    has_zeros = any(info and info.zeros for info in infos)
    found, *others = {info and replace(info, zeros=has_zeros).for_kernels() for info in infos}
    if others or not found or found[0].rows * found[0].bits % smallest_bm(found[0].bits):
        return None
    return found


def int_n_pieces(place: Placement, layers: dict[str, Layer], layout: Layout) -> Iterator[Array]:
    for parts in _by_expert(place):
        weights = [layers[part.matrix.key].load() for part in parts]
        weight = weights[0]
        if len(parts) > 1 or not np.array_equal(parts[0].rows, np.arange(weight.shape[0])):
            weight = joined_rows([rows_of(x, part.rows) for x, part in zip(weights, parts, strict=True)])
        if place.columns is not None:
            weight = _moved(weight, layers[parts[0].matrix.key].info, place.columns)
        yield pack_weight(weight, layout)


def stock_pieces(checkpoint: Checkpoint, place: Placement, type_id: int) -> Iterator[Array]:
    """An embedding can be far larger than any other tensor, so a few rows are read at a time."""
    for part in place.parts:
        weight = checkpoint.get(part.matrix.key)
        for rows in np.split(part.rows, range(ROWS_AT_ONCE, len(part.rows), ROWS_AT_ONCE)):
            span = slice(int(rows.min()), int(rows.max()) + 1)
            values = rows_of(weight, span).dequantize() if weight else part.matrix.floats(checkpoint, span)
            values = values[rows - span.start]
            values = values if place.columns is None else values[:, place.columns]
            yield as_stock_type(values, type_id, part.matrix.key)
