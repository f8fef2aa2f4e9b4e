"""The fields of a witness, and their place in a GGUF. docs/formats.md describes it."""

import json
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from gguf import GGUFValue, GGUFValueType

from tmac_py.base.errors import InputError
from tmac_py.formats.container import REPACK, Container, Metadata
from tmac_py.formats.model_file import WITNESS_KEY
from tmac_py.values.weights import Array

VERSION = 1


@dataclass(frozen=True, slots=True)
class Probe:
    """A text, and transformers' tokens for it, after its BOS if it adds one."""

    name: str
    text: str
    tokens: list[int]
    must_agree: bool
    """Not where the two tokenizers are known to differ for healthy models."""


@dataclass(frozen=True, slots=True)
class Prediction:
    """The likeliest tokens after one position of the passage."""

    position: int
    tokens: list[int]
    log_probabilities: list[float]


def fingerprint(matrix: Array) -> list[float]:
    """Its mean, its root mean square, and that of its product with a fixed vector. None depends on the rows' order."""
    product = matrix @ np.cos(np.arange(matrix.shape[1]) ** 2 % 1009, dtype=np.float32)
    squares = np.einsum("ij,ij->i", matrix, matrix).mean(dtype=np.float64) / matrix.shape[1]
    return [float(matrix.mean(axis=1).mean(dtype=np.float64)), float(squares) ** 0.5, float(np.mean(product**2)) ** 0.5]


@dataclass(frozen=True, slots=True, kw_only=True)
class Witness:
    probes: list[Probe]
    question: str
    chat: str | None
    """The question in the chat template, if there is one."""
    end_tokens: list[int]
    passage: list[int]
    predictions: list[Prediction]
    loss: float
    """The checkpoint's own on the passage, in nats a token."""
    noise: float
    """The KL divergence that rounding to float16 alone causes. A badly quantized model can be chaotic."""
    median_noise: float | None = None
    """For a model with experts, whose mean is mostly the few tokens that rounding sends to other ones."""
    fingerprints: dict[str, list[float]]
    """Of each quantized matrix, by its module's name."""

    def as_metadata(self) -> Metadata:
        fields = {key: value for key, value in asdict(self).items() if key != "median_noise" or value is not None}
        text = json.dumps({"version": VERSION, **fields}, separators=(",", ":"))
        return {WITNESS_KEY: GGUFValue(text, GGUFValueType.STRING)}

    @classmethod
    def stored_in(cls, container: Container) -> Self | None:
        if WITNESS_KEY not in container.metadata:
            return None
        try:
            fields = json.loads(container.get(WITNESS_KEY))
            if (version := fields.pop("version")) == VERSION:
                probes, predictions = fields.pop("probes"), fields.pop("predictions")
                return cls(
                    **fields, probes=[Probe(**x) for x in probes], predictions=[Prediction(**x) for x in predictions]
                )
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InputError(f"The witness in {container.path} is damaged", REPACK) from None
        raise InputError(
            f"The witness in {container.path} has version {version}, and this tmac reads {VERSION}", "Upgrade tmac"
        )
