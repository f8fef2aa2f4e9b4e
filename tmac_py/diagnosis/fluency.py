"""Whether a model's loss on plain English is that of a language model, or of shuffled or ruined weights."""

import math

from tmac_py.base.errors import Inference

LEAST_VOCABULARY = 4096
"""A model with fewer tokens is a toy or is not for text, and is not judged."""
_MOST_OF_CHANCE = 0.6  # of the loss of guessing: a perplexity of 650 with 49,152 tokens


def check_fluent(name: object, loss: float, vocabulary: int) -> None:
    """`loss` is in nats a token."""
    if vocabulary >= LEAST_VOCABULARY and not loss < _MOST_OF_CHANCE * math.log(vocabulary):
        raise Inference(
            "ruined-model",
            f"As quantized, {name} makes nonsense of plain English (perplexity {math.exp(min(loss, 99)):.3g})",
            "Use more bits, or `tmac quantize --method distill`, which keeps far more than --bits does; --no-check "
            "takes it all the same",
        )
