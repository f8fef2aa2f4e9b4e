"""tmac's own extension of GPTQ to fractional zero points, rotation and levels. docs/formats.md describes it."""

from dataclasses import replace
from typing import Any

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.config import GptqConfig
from tmac_py.checkpoints.gptq import Gptq
from tmac_py.checkpoints.layer_format import LayerInfo
from tmac_py.checkpoints.one_bit import check_version
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES, TensorStore
from tmac_py.values.rotation import Rotation
from tmac_py.values.weights import Array, QuantizedWeight, kind_of_levels

FORMAT, ROTATION_KEY = "tmac", "hadamard"
VERSION, VERSION_WITH_LEVELS = 1, 2  # a checkpoint has the lowest that can describe it
_SIGNS = {"+": 1, "-": -1}


def rotation_settings(rotation: Rotation) -> dict[str, Any]:
    signs = {str(width): "".join("+" if x > 0 else "-" for x in own) for width, own in rotation.signs.items()}
    return {"block_size": rotation.block_size, "signs": signs, "modules": sorted(rotation.modules)}


def _stated_rotation(stated: Any) -> Rotation:
    try:
        signs = {int(width): tuple(_SIGNS[sign] for sign in own) for width, own in stated["signs"].items()}
        size, modules = stated["block_size"], frozenset(stated["modules"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"`{ROTATION_KEY}` in the quantization config is damaged", "Download it again") from None
    return Rotation(size, signs, modules)


class ExtendedGptq(Gptq):
    parts = ("qweight", "zero_points", "scales", "g_idx", "levels")
    bit_widths = (1, *Gptq.bit_widths)

    def __init__(self, store: TensorStore, settings: dict[str, Any]) -> None:
        check_version(settings, VERSION, VERSION_WITH_LEVELS)
        super().__init__(store, GptqConfig(settings))
        self.name = "tmac extended GPTQ"
        if ROTATION_KEY in settings:
            self.rotation = _stated_rotation(settings[ROTATION_KEY])
            if unknown := self.rotation.modules - set(self.modules()):
                raise InputError(
                    f"The config rotates {min(map(str, unknown))}, which is no quantized layer of the checkpoint",
                    "Use this checkpoint's own config files",
                )
            for module in self.rotation.modules:
                self.rotation.signs_for(self._dimensions(module)[1])

    def _dimensions(self, module: str) -> tuple[int, int, int]:
        qweight, zero_points, scales, g_idx = (self.stored(module, part) for part in self.parts[:4])
        if (
            (len(qweight.shape), len(scales.shape), len(g_idx.shape), qweight.dtype) == (2, 2, 1, "I32")
            and {zero_points.dtype, scales.dtype} <= set(FLOAT_TYPES)
            and zero_points.shape == scales.shape
            and scales.shape[1] == qweight.shape[1]
        ):
            for bits in (bits for bits in self.bit_widths if bits * g_idx.shape[0] == 32 * qweight.shape[0]):
                return qweight.shape[1], g_idx.shape[0], bits
        raise InputError(f"The tensors of {module} do not fit each other", "Download the checkpoint again")

    def _zero_points(self, module: str, rows: int, bits: int) -> Array:
        return self.store.read(f"{module}.zero_points").T

    def _levels(self, module: str) -> Array | None:
        return self.store.read(name) if (name := f"{module}.levels") in self.store.index else None

    def info(self, module: str) -> LayerInfo:
        info = super().info(module)
        if (levels := self._levels(module)) is None:
            return info
        try:
            kind = kind_of_levels(levels.shape, info.rows, info.bits)
        except InputError as error:
            raise InputError(f"In {module}: {error.cause}", "Download the checkpoint again") from None
        zeros = bool(self._zero_points(module, info.rows, info.bits).any())
        return replace(info, zeros=zeros, levels=kind, shared_levels=tuple(levels.tolist()) if levels.ndim == 1 else ())

    def load(self, module: str) -> QuantizedWeight:
        weight, levels = super().load(module), self._levels(module)
        return weight if levels is None else replace(weight, levels=levels)

    def _check_zero_points(self, module: str, weight: QuantizedWeight) -> None:
        """There is only one way to read these zero points."""
