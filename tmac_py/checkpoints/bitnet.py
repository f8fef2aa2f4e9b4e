"""BitNet b1.58: ternary weights with one scale for each layer, stored packed or as the floats that training left."""

import re
from typing import Any

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.layer_format import LayerFormat, LayerInfo
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES, TensorStore
from tmac_py.values.weights import Array, QuantizedWeight

ARCHITECTURES = ("BitnetForCausalLM", "BitNetForCausalLM")  # 1bitLLM's and Microsoft's
_DOWNLOAD = "Download the checkpoint again"


class BitNet(LayerFormat):
    parts = ("weight", "weight_scale")

    def __init__(self, store: TensorStore, settings: dict[str, Any]) -> None:
        super().__init__(store)
        linear_class = str(settings.get("linear_class", "bitlinear")).lower()
        if linear_class not in ("bitlinear", "autobitlinear") or settings.get("use_rms_norm"):
            what = "a norm inside each layer" if settings.get("use_rms_norm") else f"linear_class {linear_class}"
            raise InputError(f"Unsupported checkpoint: a BitNet with {what}", "Use 1bitLLM's or Microsoft's models")
        self._divides, self._kept = linear_class == "bitlinear", settings.get("modules_to_not_convert") or []
        is_packed = any(tensor.dtype == "U8" for tensor in store.index.values())
        self.name = "BitNet packed" if is_packed else "BitNet latent"

    def modules(self) -> list[str]:
        projections = [name for name in super().modules() if re.search(r"\.layers\.\d+\..*_proj$", name)]
        if self.name == "BitNet packed":
            return [name for name in projections if self.stored(name, "weight").dtype == "U8"]
        return [name for name in projections if not any(str(kept) in name for kept in self._kept)]

    def info(self, module: str) -> LayerInfo:
        stored = self.stored(module, "weight")
        is_packed = stored.dtype == "U8"
        if len(stored.shape) != 2 or not (is_packed or stored.dtype in FLOAT_TYPES):
            raise InputError(f"{module}.weight is {stored.dtype} {stored.shape}, which is no BitNet layer", _DOWNLOAD)
        if is_packed and np.prod(self.stored(module, "weight_scale").shape) != 1:
            raise InputError(f"{module}.weight_scale is not one number", _DOWNLOAD)
        rows = stored.shape[0] * (4 if is_packed else 1)
        return LayerInfo(rows=rows, cols=stored.shape[1], bits=2, group_size=0, zeros=False)

    def _ternary(self, module: str) -> tuple[Array, np.float32]:
        stored = self.store.read(f"{module}.weight")
        if stored.dtype == np.uint8:  # the four values of a byte lie a quarter of the matrix apart
            scale = self.store.read(f"{module}.weight_scale").astype(np.float32).ravel()[0]
            signs = np.concatenate([stored >> shift & 3 for shift in (0, 2, 4, 6)]).astype(np.int8) - 1
            return signs, 1 / scale if self._divides else scale
        latent = stored.astype(np.float32)
        scale = np.maximum(np.float32(np.abs(latent).mean(dtype=np.float64)), np.float32(1e-5))
        return np.rint(latent * (1 / scale)).clip(-1, 1).astype(np.int8), scale

    def load(self, module: str) -> QuantizedWeight:
        with np.errstate(all="ignore"):  # QuantizedWeight names a scale that is not finite
            rows, (signs, scale) = self.info(module).rows, self._ternary(module)
        return QuantizedWeight(signs + 2, np.full((rows, 1), scale), None, 2)
