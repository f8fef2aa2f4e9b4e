"""The tensor types of stock llama.cpp, by their ids."""

import math
from collections.abc import Sequence

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, LlamaFileType

from tmac_py.values.stock import STOCK_SOURCES

# The `gguf` package does not know the pinned llama.cpp's newest types.
TYPE_IDS = {kind.name: int(kind) for kind in GGMLQuantizationType} | {"Q2_0": 42, "F8_E4M3": 43}
TYPE_NAMES = {type_id: name for name, type_id in TYPE_IDS.items()}
BLOCKS = {int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()} | {42: (64, 18), 43: (1, 1)}
"""The weights and the bytes in a block of each type."""
SOURCE_OF_TYPE = {TYPE_IDS[name]: source for name, source in STOCK_SOURCES.items()}
_FILE_TYPES = {kind.name: int(kind) for kind in LlamaFileType} | {"MOSTLY_Q2_0": 41}


def stock_bytes(shape: Sequence[int], type_id: int) -> int:
    weights, size = BLOCKS[type_id]
    return math.prod(shape) // weights * size


def file_type_of(type_id: int) -> int:
    """Of a file whose matrices are mostly of this type."""
    name = TYPE_NAMES[type_id]
    return next(_FILE_TYPES[x] for x in (f"MOSTLY_{name}", f"MOSTLY_{name}_S", f"ALL_{name}") if x in _FILE_TYPES)
