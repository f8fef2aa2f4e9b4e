"""The tensor types of stock llama.cpp, by their ids."""

import math
import statistics
from collections.abc import Iterable, Sequence

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValue, GGUFValueType, LlamaFileType

from tmac_py.values.block_types import GGML_TYPES
from tmac_py.values.weights import Array

# The `gguf` package does not know the pinned llama.cpp's newest types.
TYPE_IDS = {kind.name: int(kind) for kind in GGMLQuantizationType} | {"Q2_0": 42, "F8_E4M3": 43}
TYPE_NAMES = {type_id: name for name, type_id in TYPE_IDS.items()}
BLOCKS = {int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()} | {42: (64, 18), 43: (1, 1)}
"""The weights and the bytes in a block of each type."""
SOURCE_OF_TYPE = {TYPE_IDS[name]: source for name, source in GGML_TYPES.items()}
QUANTIZED_BY = "general.quantized_by"
BY_TMAC = {QUANTIZED_BY: GGUFValue("tmac", GGUFValueType.STRING)}
_FILE_TYPES = {kind.name: int(kind) for kind in LlamaFileType} | {"MOSTLY_Q2_0": 41}
_FILE_TYPES["MOSTLY_MXFP4"] = _FILE_TYPES["GUESSED"]  # llama.cpp's own is only for experts, and is INT_N's too

# Where a block has its float16 scales and minimums, in bytes. IQ1_M and the FP4 types have none that lies in one piece.
SCALES_AT = (
    dict.fromkeys(("F16", "Q1_0", "Q2_0", "Q4_0", "Q5_0", "Q8_0"), (0,))
    | dict.fromkeys(("IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS"), (0,))
    | dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2))
    | {"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,), "TQ1_0": (52,), "TQ2_0": (64,)}
)
_EXPONENTS = {name: (offsets, 0x7C00) for name, offsets in SCALES_AT.items()}
_EXPONENTS |= {"BF16": ((0,), 0x7F80), "F32": ((2,), 0x7F80)}


def stock_bytes(shape: Sequence[int], type_id: int) -> int:
    weights, size = BLOCKS[type_id]
    return math.prod(shape) // weights * size


def file_type_metadata(type_ids: Iterable[int]) -> dict[str, GGUFValue]:
    """Of a file whose matrices have these types."""
    name = TYPE_NAMES[statistics.mode(type_ids)]
    file_type = next(_FILE_TYPES[x] for x in (f"MOSTLY_{name}", f"MOSTLY_{name}_S", f"ALL_{name}") if x in _FILE_TYPES)
    return {"general.file_type": GGUFValue(file_type, GGUFValueType.UINT32)}


def is_finite(blocks: Array, type_id: int) -> bool:
    """Whether these bytes hold no infinity or NaN, whose exponents have every bit set."""
    offsets, exponent = _EXPONENTS.get(TYPE_NAMES[type_id], ((), 0))
    halves = (blocks.view("<u2")[at // 2 :: BLOCKS[type_id][1] // 2] for at in offsets)
    return not any(np.any(half & exponent == exponent) for half in halves)
