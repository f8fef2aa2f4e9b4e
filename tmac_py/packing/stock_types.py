"""Floats as the types of stock llama.cpp."""

import warnings
from collections.abc import Mapping

import numpy as np
from gguf import GGMLQuantizationType, quantize

from tmac_py.base.errors import InputError
from tmac_py.formats.blocks import scale_to_extreme
from tmac_py.formats.stock import BLOCKS, TYPE_IDS, TYPE_NAMES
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


def _levels(values: Array, scales: Array, lowest: int) -> Array:
    return np.asarray(np.rint(values / np.where(scales == 0, np.inf, scales)).clip(lowest, -lowest - 1))


def _q6_k(matrix: Array) -> Array:
    """W = d * s * (c - 32), with an int8 s for each 16 columns. The `gguf` package only reads this type.

    A block has the codes' low nibbles in runs of 64, their top two bits in runs of 32, its 16 values of s, and d.
    """
    groups = matrix.astype(np.float32).reshape(-1, 16, 16)
    scales = scale_to_extreme(groups, -32)[..., 0]
    d = scale_to_extreme(scales, -127).astype("<f2")
    multipliers = _levels(scales, d.astype(np.float32), -128)
    codes = (_levels(groups, (d * multipliers)[..., None], -32) + 32).astype(np.uint8)
    nibbles, tops = codes.reshape(-1, 2, 2, 64) & 15, codes.reshape(-1, 2, 4, 32) >> 4
    low, high = nibbles[:, :, 0] | nibbles[:, :, 1] << 4, sum(tops[:, :, run] << 2 * run for run in range(4))
    parts = low, high, multipliers.astype(np.int8).view(np.uint8), d.view(np.uint8)
    return np.hstack([np.reshape(part, (len(d), -1)) for part in parts]).reshape(len(matrix), -1)


def as_stock_type(values: Array, type_id: int, name: str) -> Array:
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32 if type_id == TYPE_IDS["F32"] else np.float16)
    if not np.isfinite(rounded).all():
        raise InputError(f"{name} has values that are NaN or too large for float16", "Download the checkpoint again")
    if TYPE_NAMES[type_id] in _K_TYPES.values():
        from tmac_py.packing.k_types import round_to_k_type  # with numba, which is slow to import

        return round_to_k_type(rounded, type_id)
    return _q6_k(rounded) if type_id == TYPE_IDS["Q6_K"] else quantize(rounded, GGMLQuantizationType(type_id))
