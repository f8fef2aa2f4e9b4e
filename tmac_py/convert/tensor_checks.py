"""What `tmac inspect` refuses in a checkpoint, as packing would."""

import math

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES
from tmac_py.checkpoints.tokenizer import vocabulary_file
from tmac_py.convert.architectures import check_complete, vocabulary_size
from tmac_py.convert.rope_and_attention import check_positions
from tmac_py.convert.vocabulary import check_fit

_VALUES_AT_ONCE = 1 << 24


def check_finite(checkpoint: Checkpoint, name: str) -> None:
    shape = checkpoint.store.index[name].shape
    step = max(1, _VALUES_AT_ONCE // max(1, math.prod(shape[1:])))
    for rows in [slice(start, start + step) for start in range(0, shape[0], step)] if shape else [None]:
        if not np.isfinite(checkpoint.store.read(name, rows)).all():
            raise InputError(
                f"{name} has values that are NaN or infinite",
                "Compare the file's SHA-256 with its source's. If they agree, the model was saved broken: use another",
            )


def check_sound(checkpoint: Checkpoint) -> None:
    if str(checkpoint.architecture).endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")):
        check_complete(checkpoint)
        rows = vocabulary_size(checkpoint)
        check_positions(checkpoint)
        if vocabulary_file(checkpoint.folder):
            check_fit(checkpoint, rows)
    for module in list(checkpoint)[:1]:
        checkpoint[module]  # the first layer that is read shows a wrong GPTQ version
    floats = {name: x for name, x in checkpoint.store.index.items() if x.dtype in FLOAT_TYPES}
    for module in checkpoint:
        floats.pop(f"{module}.{checkpoint.format.raw_part}", None)
    with bar("Checking", sum(x.nbytes for x in floats.values()), unit="B", leave=False) as progress:
        for name, stored in floats.items():
            check_finite(checkpoint, name)
            progress.update(stored.nbytes)
