"""Writes a GGUF that stock llama.cpp runs."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tmac_py import reference
from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.export.fitting import STOCK_TYPES, Fit, fit
from tmac_py.formats.block_weight import BlockType
from tmac_py.formats.container import PendingTensor, TensorInfo, stock_tensor
from tmac_py.formats.dequantized import write_stock
from tmac_py.formats.ggml_types import TYPE_IDS
from tmac_py.formats.model_file import ACTIVATION_KEY, ModelFile
from tmac_py.formats.rotation import is_rotated
from tmac_py.intn.tensor import dequantize, read_map, unpack_layout
from tmac_py.values.layout import Layout
from tmac_py.values.weights import Array, QuantizedWeight

_EXACT = 1e-6  # leaves room only for float16's rounding
_MAX_NMSE = {1: 2e-3, 2: 2e-3, 3: 1e-3, 4: 5e-4, 8: _EXACT}  # up to 4 bits, under 5% of the error of quantizing


@dataclass(frozen=True, slots=True)
class Choice:
    stock: BlockType | None
    """None is float16, for groups or levels that no block type can keep."""
    nmse: float

    @property
    def type_name(self) -> str:
        return self.stock.name if self.stock else "F16"


def _matrix(packed: Array, layout: Layout) -> QuantizedWeight | None:
    """None if its groups are scattered, or it has levels."""
    if layout.spec.levels:
        return None
    codes, scales, zeros = unpack_layout(packed, layout)
    scales = np.broadcast_to(scales, (layout.spec.rows, layout.spec.groups))
    with np.errstate(all="ignore"):  # a group without a scale is a constant, which only a minimum can hold
        scales = np.where(scales == 0, np.float32(1e-20), scales)
        points = 2 ** (layout.spec.bits - 1) + (np.zeros_like(scales) if zeros is None else zeros / scales)
    if not layout.inputs:
        return QuantizedWeight(codes, scales, points, layout.spec.bits)
    if not np.array_equal(read_map(packed, layout), np.tile(np.arange(layout.inputs), 2)):
        return None
    (high, low), (high_points, low_points) = np.hsplit(codes, 2), np.hsplit(points, 2)
    return QuantizedWeight(high << 4 | low, np.hsplit(scales, 2)[1], 16 * high_points + low_points, 8)


def _weight(model: ModelFile, info: TensorInfo) -> QuantizedWeight | None:
    """Experts lie one under another."""
    found = [_matrix(packed, model.layouts[info.name]) for packed in model.read_matrices(info)]
    if len(found) == 1 or not all(found):
        return found[0] if all(found) else None
    parts = ([getattr(weight, part) for weight in found] for part in ("codes", "scales", "zero_points"))
    codes, scales, zero_points = map(np.concatenate, parts)
    return QuantizedWeight(codes, scales, zero_points, max(weight.bits for weight in found if weight))


def _as_float16(model: ModelFile, info: TensorInfo) -> Fit:
    exact = np.concatenate([dequantize(packed, model.layouts[info.name]) for packed in model.read_matrices(info)])
    with np.errstate(over="ignore"):
        halves = exact.astype(np.float16)
    if not np.isfinite(halves).all():
        raise InputError(f"{info.name} has weights that are NaN or too large for float16", "Pack the model again")
    return Fit(lambda: halves, reference.nmse(halves[:256], exact[:256]))


def _choose(model: ModelFile, info: TensorInfo, is_exact: bool, without: Collection[str]) -> Choice:
    if weight := _weight(model, info):
        limit = _EXACT if is_exact else _MAX_NMSE[weight.bits]
        for stock in (stock for stock in STOCK_TYPES if stock.name not in without):
            if (found := fit(weight, stock)) and found.nmse <= limit:
                return Choice(stock, found.nmse)
    return Choice(None, _as_float16(model, info).nmse)


def export(
    model: ModelFile, output: Path, is_exact: bool, without: Collection[str] = (), keeps_rotation: bool = False
) -> dict[str, Choice]:
    """The header needs every type first, so each tensor is fitted once to choose and once to write."""
    if not model.layouts:
        raise InputError(f"{model.path} holds no INT_N tensors", "Stock llama.cpp runs it as it is")
    if ACTIVATION_KEY in model.container.metadata:
        raise InputError(
            "Stock llama.cpp would run this BitNet with SiLU in place of its squared ReLU", "Run it with `tmac run`"
        )
    if is_rotated(model.container.metadata) and not keeps_rotation:
        raise InputError(
            "The weights are rotated. A llama.cpp that does not know `prism.hadamard` would load the file all the "
            "same, and write nonsense",
            "Quantize without --rotate; or if every llama.cpp that will run it knows those keys, pass --keep-rotation",
        )
    if count := sum(bool(layout.spec.levels) for layout in model.layouts.values()):
        warnings.warn(
            f"{count} tensors have levels of their own, which no block type can hold. They are written as float16.",
            stacklevel=2,
        )
    choices = {}
    with bar("Choosing types", len(model.layouts), unit="tensor") as progress:
        for info in (info for info in model.container.tensors if info.name in model.layouts):
            choices[info.name] = _choose(model, info, is_exact, without)
            progress.update()

    def pending(info: TensorInfo) -> PendingTensor:
        def fitted() -> Fit:
            if not (stock := choices[info.name].stock):
                return _as_float16(model, info)
            found = fit(weight, stock) if (weight := _weight(model, info)) else None
            assert found, "`_choose` has fitted this tensor to this type"
            return found

        return stock_tensor(info.name, info.shape, TYPE_IDS[choices[info.name].type_name], lambda: [fitted().encode()])

    write_stock(model, output, model.layouts, pending, "Exporting")
    return choices
