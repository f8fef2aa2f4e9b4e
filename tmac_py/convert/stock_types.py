"""Floats as the types of stock llama.cpp."""

import warnings
from collections.abc import Mapping

import numpy as np
from gguf import GGMLQuantizationType, quantize

from tmac_py.base.errors import InputError
from tmac_py.formats.ggml_types import BLOCKS, TYPE_IDS, TYPE_NAMES
from tmac_py.llama_build.k_quants import round_to_k_type
from tmac_py.values.weights import Array

ROWS_AT_ONCE = 4096
_K_TYPES = {2: "Q2_K", 3: "Q3_K", 4: "Q4_K"}


def block_types(bits: int, columns: Mapping[str, int]) -> dict[str, int]:
    """For `--rounding stock`, by each tensor's name and columns: the K type, or Q4_0 where its blocks do not fit."""
    block = BLOCKS[wanted := TYPE_IDS[_K_TYPES[bits]]][0]
    unfit = [name for name, cols in columns.items() if cols % block]
    if unfit and bits < 4:
        warnings.warn(
            f"{len(unfit)} of {len(columns)} tensors, such as {unfit[0]}, do not split into {_K_TYPES[bits]}'s blocks "
            f"of {block} columns. They are stored as Q4_0, which is larger.",
            stacklevel=2,
        )
    return dict.fromkeys(columns, wanted) | dict.fromkeys(unfit, TYPE_IDS["Q4_0"])


def as_stock_type(values: Array, type_id: int, name: str) -> Array:
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32 if type_id == TYPE_IDS["F32"] else np.float16)
    if not np.isfinite(rounded).all():
        raise InputError(f"{name} has values that are NaN or too large for float16", "Download the checkpoint again")
    if TYPE_NAMES[type_id].endswith("_K"):
        return round_to_k_type(rounded, type_id)
    return quantize(rounded, GGMLQuantizationType(type_id))
