"""The tensor types of stock llama.cpp: their sizes, and which of them the kernels read as they are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gguf import GGML_QUANT_SIZES

from tmac_py.values.specs import WeightSpec

Q2_0 = 42
BLOCKS: dict[int, tuple[int, int]] = {**{int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()}, Q2_0: (64, 18)}
"""The weights and the bytes in a block of each type. The `gguf` package does not know Q2_0 yet."""


@dataclass(frozen=True, slots=True)
class StockSource:
    """What kernels/runtime/sources/ makes of a type."""

    name: str
    bits: int
    group_size: int
    zeros: bool

    def spec(self, rows: int, cols: int) -> WeightSpec:
        return WeightSpec(rows=rows, cols=cols, bits=self.bits, group_size=self.group_size, zeros=self.zeros)


STOCK_SOURCES = {Q2_0: StockSource("Q2_0", 2, 64, zeros=False)}


def stock_bytes(shape: Sequence[int], type_id: int) -> int:
    weights, size = BLOCKS[type_id]
    return math.prod(shape) // weights * size
