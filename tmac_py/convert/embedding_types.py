"""The stock types of a model's embeddings and output layer, which checkpoints leave as floats."""

from collections.abc import Mapping

from tmac_py.base.errors import InputError
from tmac_py.convert.options import PackOptions
from tmac_py.formats.ggml_types import BLOCKS, TYPE_IDS, TYPE_NAMES

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"
_PER_LAYER_EMBEDDING = "per_layer_token_embd.weight"
EMBEDDING_TENSORS = (EMBEDDING, OUTPUT, _PER_LAYER_EMBEDDING)


def default_type(cols: int) -> int:
    """The smallest that costs next to nothing, and whose blocks fit. docs/quality.md has what each costs."""
    return next(TYPE_IDS[name] for name in ("Q6_K", "Q8_0", "F16") if cols % BLOCKS[TYPE_IDS[name]][0] == 0)


def embedding_types(options: PackOptions, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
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
