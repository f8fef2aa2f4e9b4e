"""compressed-tensors' `pack-quantized` layout, which llm-compressor and AutoRound write."""

from typing import Any

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints import bit_packing
from tmac_py.checkpoints.layer_format import OTHER_RELEASE, LayerFormat, LayerInfo, info_of_groups
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES, WORD_BITS, TensorStore
from tmac_py.values.weights import Array, QuantizedWeight

METHOD = "compressed-tensors"


class CompressedTensors(LayerFormat):
    name, parts = METHOD, ("weight_packed", "weight_scale", "weight_shape", "weight_zero_point", "weight_g_idx")

    def __init__(self, store: TensorStore, settings: dict[str, Any]) -> None:
        super().__init__(store)
        if (layout := settings.get("checkpoint_format")) not in ("pack-quantized", "mixed-precision"):
            raise InputError(f"Unsupported checkpoint: it is {METHOD}' {layout}, not pack-quantized", OTHER_RELEASE)

    def _packing(self, module: str) -> tuple[int, int, int, bool]:
        """The rows, columns and bits, and whether values run on from word to word, as 3 bits do since version 0.18."""
        packed, scales, _ = (self.stored(module, part) for part in self.parts[:3])
        shape = self.store.read(f"{module}.weight_shape").ravel().tolist()
        if len(shape) == len(scales.shape) == 2 and WORD_BITS.get(packed.dtype) == 32 and scales.dtype in FLOAT_TYPES:
            rows, cols = map(int, shape)
            for bits, per_word in ((2, 16), (3, 32 / 3), (3, 10), (4, 8), (8, 4)):
                if packed.shape == (rows, np.ceil(cols / per_word)) and scales.shape[0] == rows:
                    return rows, cols, bits, per_word != 10
        raise InputError(f"Unsupported checkpoint: {module} has no 2, 3, 4 or 8-bit {METHOD} layout", OTHER_RELEASE)

    def _zero_points(self, module: str) -> Array:
        rows, _, bits, is_stream = self._packing(module)
        if f"{module}.weight_zero_point" not in self.store.index:
            return np.full(self.stored(module, "weight_scale").shape, 1 << (bits - 1), np.uint8)
        stored = self.store.read(f"{module}.weight_zero_point")
        if stored.dtype == np.int8:  # before version 0.10 they were signed, and not packed
            return stored.astype(np.int16) + (1 << (bits - 1))
        return (bit_packing.unpack_rows if is_stream else bit_packing.unpack_whole_values)(stored.T, bits)[:, :rows].T

    def _g_idx(self, module: str) -> Array | None:
        return self.store.read(name) if (name := f"{module}.weight_g_idx") in self.store.index else None

    def info(self, module: str) -> LayerInfo:
        _, cols, bits, _ = self._packing(module)
        return info_of_groups(module, cols, bits, self._zero_points(module), self._g_idx(module))

    def load(self, module: str) -> QuantizedWeight:
        _, cols, bits, is_stream = self._packing(module)
        packed, scales = (self.store.read(f"{module}.{part}") for part in self.parts[:2])
        codes = (bit_packing.unpack_rows if is_stream else bit_packing.unpack_whole_values)(packed, bits)[:, :cols]
        return QuantizedWeight(codes, scales, self._zero_points(module), bits, g_idx=self._g_idx(module))
