"""The stock types of a model's embeddings and output layer, which checkpoints leave as floats."""

from collections.abc import Mapping

import numpy as np
from gguf import GGMLQuantizationType, quantize

from tmac_py.base.errors import InputError
from tmac_py.formats.stock import BLOCKS, TYPE_IDS, TYPE_NAMES
from tmac_py.packing.options import PackOptions
from tmac_py.values.weights import Array

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"
ROWS_AT_ONCE = 4096
_PER_LAYER_EMBEDDING = "per_layer_token_embd.weight"


def default_type(cols: int) -> int:
    """The smallest that costs next to nothing, and whose blocks fit. docs/quality.md has what each costs."""
    return next(TYPE_IDS[name] for name in ("Q6_K", "Q8_0", "F16") if cols % BLOCKS[TYPE_IDS[name]][0] == 0)


def end_types(options: PackOptions, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """By their names in the file, of which `shapes` has all."""
    names = {
        EMBEDDING: options.embedding_type,
        OUTPUT: options.output_type,
        _PER_LAYER_EMBEDDING: options.embedding_type,
    }
    if OUTPUT not in shapes:
        if len(chosen := set(filter(None, names.values()))) > 1:
            raise InputError(
                "This model's embedding is also its output layer", "Give one of --output-type and --embedding-type"
            )
        names[EMBEDDING] = min(chosen, default=None)
    types = {
        tensor: TYPE_IDS[name.upper()] if name else default_type(shapes[tensor][-1])
        for tensor, name in names.items()
        if tensor in shapes
    }
    for tensor, type_id in types.items():
        if (cols := shapes[tensor][-1]) % BLOCKS[type_id][0]:
            raise InputError(f"{tensor} has {cols} columns, which {TYPE_NAMES[type_id]} cannot split", "Use f16")
    return types


def _to_extreme(values: Array, level: int) -> Array:
    """The scale that gives `level` to the value farthest from 0 along the last axis."""
    return np.asarray(np.take_along_axis(values, np.abs(values).argmax(-1)[..., None], -1) / np.float32(level))


def _levels(values: Array, scales: Array, lowest: int) -> Array:
    return np.asarray(np.rint(values / np.where(scales == 0, np.inf, scales)).clip(lowest, -lowest - 1))


def _q6_k(matrix: Array) -> Array:
    """W = d * s * (c - 32), with an int8 s for each 16 columns. The `gguf` package only reads this type.

    A block has the codes' low nibbles in runs of 64, their top two bits in runs of 32, its 16 values of s, and d.
    """
    groups = matrix.astype(np.float32).reshape(-1, 16, 16)
    scales = _to_extreme(groups, -32)[..., 0]
    d = _to_extreme(scales, -127).astype("<f2")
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
    return _q6_k(rounded) if type_id == TYPE_IDS["Q6_K"] else quantize(rounded, GGMLQuantizationType(type_id))
