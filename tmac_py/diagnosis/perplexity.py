"""Whether a model's loss on plain English is that of a language model, or of shuffled or ruined weights."""

import math

import numpy as np

from tmac_py.base.errors import Inference
from tmac_py.formats.model_file import ModelFile

LEAST_VOCABULARY = 4096
"""A model with fewer tokens is a toy or is not for text, and is not judged."""
_MOST_OF_CHANCE = 0.6  # of the loss of guessing: a perplexity of 650 with 49,152 tokens
_LEAST_ALIGNMENT = 3  # random rows have 1, and SmolLM2's and Granite's over 100


def _is_untrained(model: ModelFile) -> bool:
    """Training gives the embedding's rows a common direction, which no rounding takes away."""
    info = next((x for x in model.container.tensors if x.role == "token_embd" and x.name not in model.layouts), None)
    if info is None:
        return False
    try:
        rows = model.container.read_floats(info, slice(LEAST_VOCABULARY))
    except (NotImplementedError, ValueError):  # gguf does not read the type
        return False
    return bool(np.square(rows.sum(axis=0)).sum() < _LEAST_ALIGNMENT * np.square(rows).sum())


def check_fluent(model: ModelFile, name: object, loss: float) -> None:
    """`loss` is in nats a token. Random weights, as tests and benchmarks use, had no sense to lose."""
    vocabulary = model.vocabulary_size
    if vocabulary < LEAST_VOCABULARY or loss < _MOST_OF_CHANCE * math.log(vocabulary) or _is_untrained(model):
        return
    raise Inference(
        "ruined-model",
        f"As quantized, {name} makes nonsense of plain English (perplexity {math.exp(min(loss, 99)):.3g})",
        "Use more bits, or `tmac quantize --method distill`, which keeps far more than --bits does; --no-check takes "
        "it all the same",
    )
