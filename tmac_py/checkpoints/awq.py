"""AWQ's GEMM layout: 4-bit codes and zero points, both packed along the rows."""

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.bit_packing import unpack_rows
from tmac_py.checkpoints.layer_format import OTHER_RELEASE, LayerFormat, LayerInfo, info_of_groups
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES, WORD_BITS
from tmac_py.values.weights import Array, QuantizedWeight

_NIBBLE_OF_ROW = [0, 4, 1, 5, 2, 6, 3, 7]


class Awq(LayerFormat):
    name, parts = "AWQ", ("qweight", "qzeros", "scales")

    def _values(self, module: str, part: str) -> Array:
        nibbles = unpack_rows(self.store.read(f"{module}.{part}"), 4)
        return np.take(nibbles.reshape(len(nibbles), -1, 8), _NIBBLE_OF_ROW, axis=-1).reshape(nibbles.shape).T

    def info(self, module: str) -> LayerInfo:
        qweight, qzeros, scales = tensors = [self.stored(module, part) for part in self.parts]
        if not (
            all(len(tensor.shape) == 2 and all(tensor.shape) for tensor in tensors)
            and WORD_BITS.get(qweight.dtype) == WORD_BITS.get(qzeros.dtype) == 32
            and scales.dtype in FLOAT_TYPES
            and qweight.shape[1] == qzeros.shape[1]
            and scales.shape == (qzeros.shape[0], 8 * qzeros.shape[1])
        ):
            raise InputError(f"Unsupported checkpoint: {module} is not in AWQ's 4-bit GEMM layout", OTHER_RELEASE)
        return info_of_groups(module, qweight.shape[0], 4, self._values(module, "qzeros"))

    def load(self, module: str) -> QuantizedWeight:
        self.info(module)
        scales = self.store.read(f"{module}.scales").T
        return QuantizedWeight(self._values(module, "qweight"), scales, self._values(module, "qzeros"), 4)
