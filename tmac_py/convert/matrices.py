"""The matrices of a checkpoint, which tmac reads itself. Its other tensors go through llama.cpp's converter."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES
from tmac_py.values.weights import Array

NARROWEST = 32
_UNUSED_PREFIXES = ("v_head.", "score.", "mtp.")  # heads for training, and for guessing further tokens
_UNUSED_ENDINGS = (".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq")  # buffers that old releases saved


@dataclass(frozen=True, slots=True)
class Matrix:
    """A layer's weights, or one expert's, with a row for each output."""

    tensor: str
    """Its name in the checkpoint; for a quantized layer, the name that the float weights had."""
    expert: int | None
    """Its place, if the tensor is a stack."""
    shape: tuple[int, int]
    is_transposed: bool = False
    """transformers holds it with a row for each input."""

    @property
    def key(self) -> str:
        return key_of(self.tensor, self.expert)

    def floats(self, checkpoint: Checkpoint, rows: slice = slice(None)) -> Array:
        if self.expert is None and not self.is_transposed:
            return checkpoint.store.read(self.tensor, rows)
        part = None if self.expert is None else slice(self.expert, self.expert + 1)
        values = checkpoint.store.read(self.tensor, part)
        values = values.reshape(values.shape[-2:])
        return (values.T if self.is_transposed else values)[rows]


def key_of(tensor: str, expert: int | None = None) -> str:
    """A layer goes by its module's name."""
    return tensor.removesuffix(".weight") + ("" if expert is None else f"[{expert}]")


def stack_of(key: str) -> str:
    """Empty unless it is an expert's."""
    return key.rpartition("[")[0]


def float_tensors(checkpoint: Checkpoint) -> list[str]:
    """Every stored tensor that the model uses and that is not part of a quantized layer."""
    names = [name for name in checkpoint.store.index if not checkpoint.is_quantized_part(name)]
    names = [name for name in names if not (name.startswith(_UNUSED_PREFIXES) or name.endswith(_UNUSED_ENDINGS))]
    for name in names:
        if (stored := checkpoint.store.index[name]).dtype not in FLOAT_TYPES:
            raise InputError(
                f"Unsupported checkpoint: {name} is {stored.dtype} {stored.shape}",
                "Use a GPTQ, float16 or bfloat16 release",
            )
    return names


def matrices_of(checkpoint: Checkpoint, transposed: Collection[str] = ()) -> dict[str, Matrix]:
    """By their keys. `transposed` names tensors."""
    found = []
    for name in float_tensors(checkpoint):
        shape = checkpoint.store.index[name].shape
        if len(shape) in (2, 3) and min(shape[-2:]) >= NARROWEST and not name.endswith("bias"):
            rows, cols = shape[:-3:-1] if name in transposed else shape[-2:]
            experts = range(math.prod(shape[:-2])) if len(shape) == 3 else [None]
            found += [Matrix(name, expert, (rows, cols), name in transposed) for expert in experts]
    for module in (module for module in checkpoint if not module.startswith(_UNUSED_PREFIXES)):
        info, name = checkpoint.info(module), f"{module}.weight"
        found.append(Matrix(name, None, (info.rows, info.cols), name in transposed))
    return {matrix.key: matrix for matrix in found}
