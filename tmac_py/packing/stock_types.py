"""Floats as the types of stock llama.cpp."""

import warnings
from collections.abc import Mapping

import numpy as np
from gguf import GGMLQuantizationType, quantize

from tmac_py.base.errors import InputError
from tmac_py.formats.blocks import q6_k
from tmac_py.formats.stock import BLOCKS, TYPE_IDS, TYPE_NAMES
from tmac_py.llama.k_types import round_to_k_type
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


def _to_extreme(values: Array, level: int) -> Array:
    """The scale that gives `level` to the value farthest from 0 along the last axis."""
    return np.asarray(np.take_along_axis(values, np.abs(values).argmax(-1)[..., None], -1) / np.float32(level))


def _levels(values: Array, scales: Array, lowest: int) -> Array:
    return np.asarray(np.rint(values / np.where(scales == 0, np.inf, scales)).clip(lowest, -lowest - 1))


def _plain_q6_k(matrix: Array) -> Array:
    """Without a search. `validate --source` rounds an INT_N file's ends again, so this must never change."""
    groups = matrix.astype(np.float32).reshape(-1, 16, 16)
    scales = _to_extreme(groups, -32)[..., 0]
    d = _to_extreme(scales, -127).astype("<f2")
    multiples = _levels(scales, d.astype(np.float32), -128)
    codes = (_levels(groups, (d * multiples)[..., None], -32) + 32).astype(np.uint8)
    return q6_k(codes.reshape(len(d), -1), d, multiples.astype(np.int16)).reshape(len(matrix), -1)


def as_stock_type(values: Array, type_id: int, name: str, is_searched: bool = False) -> Array:
    """`is_searched` is for a stock file, and the only way to the K types under 6 bits."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32 if type_id == TYPE_IDS["F32"] else np.float16)
    if not np.isfinite(rounded).all():
        raise InputError(f"{name} has values that are NaN or too large for float16", "Download the checkpoint again")
    if is_searched and TYPE_NAMES[type_id].endswith("_K"):
        return round_to_k_type(rounded, type_id)
    return _plain_q6_k(rounded) if type_id == TYPE_IDS["Q6_K"] else quantize(rounded, GGMLQuantizationType(type_id))
