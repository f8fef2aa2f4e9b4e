"""BitDistiller's packed export: GPTQ's tensors transposed, with no config, and with the groups padded."""

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.bit_packing import unpack_rows
from tmac_py.checkpoints.layer_format import OTHER_RELEASE, LayerFormat, LayerInfo
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES, WORD_BITS
from tmac_py.values.weights import QuantizedWeight


class BitDistiller(LayerFormat):
    name, parts = "BitDistiller", ("qweight", "qzeros", "scales")

    def fits(self, module: str) -> bool:
        qweight, qzeros, scales = tensors = [self.stored(module, part) for part in self.parts]
        return (
            all(
                len(tensor.shape) == 2 and all(tensor.shape) and tensor.shape[0] == qweight.shape[0]
                for tensor in tensors
            )
            and WORD_BITS.get(qweight.dtype) == WORD_BITS.get(qzeros.dtype) == 32
            and scales.dtype in FLOAT_TYPES
            and scales.shape[1] in (8 * qzeros.shape[1], 16 * qzeros.shape[1])
        )

    def info(self, module: str) -> LayerInfo:
        qweight, qzeros, scales = (self.stored(module, part) for part in self.parts)
        if self.fits(module):
            per_word = scales.shape[1] // qzeros.shape[1]
            rows, cols = qweight.shape[0], qweight.shape[1] * per_word
            # The group size is not recorded, but only the padding has scales of 0.
            groups = 1 + int(np.flatnonzero(self.store.read(f"{module}.scales").any(axis=0)).max(initial=0))
            if cols % groups == 0:
                return LayerInfo(rows=rows, cols=cols, bits=32 // per_word, group_size=cols // groups, zeros=True)
        raise InputError(
            f"Unsupported checkpoint: {module} is not in BitDistiller's layout, unlike others", OTHER_RELEASE
        )

    def load(self, module: str) -> QuantizedWeight:
        info = self.info(module)
        qweight, qzeros, scales = (self.store.read(f"{module}.{part}") for part in self.parts)
        groups = slice(info.cols // info.group_size)
        zero_points = unpack_rows(qzeros, info.bits)[:, groups]
        return QuantizedWeight(unpack_rows(qweight, info.bits), scales[:, groups], zero_points, info.bits)
