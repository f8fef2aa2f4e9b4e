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


def default_type(bits: int, cols: int) -> int:
    """For a model whose blocks have mostly `bits`. docs/quality.md has what each type costs."""
    return TYPE_IDS["F16" if cols % 32 else "Q4_0" if bits <= 2 else "Q8_0"]


def end_types(options: PackOptions, bits: int, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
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
        tensor: TYPE_IDS[name.upper()] if name else default_type(bits, shapes[tensor][-1])
        for tensor, name in names.items()
        if tensor in shapes
    }
    for tensor, type_id in types.items():
        if (cols := shapes[tensor][-1]) % BLOCKS[type_id][0]:
            raise InputError(f"{tensor} has {cols} columns, which {TYPE_NAMES[type_id]} cannot split", "Use f16")
    return types


def as_stock_type(values: Array, type_id: int, name: str) -> Array:
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32 if type_id == TYPE_IDS["F32"] else np.float16)
    if not np.isfinite(rounded).all():
        raise InputError(f"{name} has values that are NaN or too large for float16", "Download the checkpoint again")
    return quantize(rounded, GGMLQuantizationType(type_id))
