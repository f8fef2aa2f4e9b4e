"""MLX's affine layout, W = scale * code + bias, which AutoRound writes too."""

from typing import Any

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.bit_packing import unpack_rows
from tmac_py.checkpoints.layer_format import OTHER_RELEASE, LayerFormat, LayerInfo
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES, TensorStore
from tmac_py.values.weights import QuantizedWeight


class Mlx(LayerFormat):
    name, parts = "MLX", ("biases", "scales", "weight")

    def __init__(self, store: TensorStore, settings: dict[str, Any]) -> None:
        super().__init__(store)
        self.settings = settings

    def info(self, module: str) -> LayerInfo:
        biases, scales, weight = (self.stored(module, part) for part in self.parts)
        own = self.settings.get(module)
        bits = (own if isinstance(own, dict) else {}).get("bits", self.settings.get("bits"))
        if bits not in (2, 3, 4, 8):
            raise InputError(f"Unsupported checkpoint: {module} has {bits} bits", "Use 2, 3, 4 or 8 bits")
        is_shaped = len(weight.shape) == len(scales.shape) == 2 and all(scales.shape) and biases.shape == scales.shape
        is_typed = weight.dtype == "U32" and scales.dtype in FLOAT_TYPES
        if not (is_shaped and is_typed) or 32 * weight.shape[1] % (bits * scales.shape[1]):
            raise InputError(f"Unsupported checkpoint: {module} is not in MLX's {bits}-bit layout", OTHER_RELEASE)
        cols = 32 * weight.shape[1] // bits
        return LayerInfo(rows=weight.shape[0], cols=cols, bits=bits, group_size=cols // scales.shape[1], zeros=True)

    def load(self, module: str) -> QuantizedWeight:
        bits = self.info(module).bits
        biases, scales = (self.store.read(f"{module}.{part}").astype(np.float32) for part in self.parts[:2])
        scales[scales == 0] = 1e-20  # such a group is its bias alone, which a zero point expresses only beside a scale
        return QuantizedWeight(unpack_rows(self.store.read(f"{module}.weight"), bits), scales, -biases / scales, bits)
