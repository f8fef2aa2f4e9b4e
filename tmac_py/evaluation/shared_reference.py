"""Scores many models against one reference, whose predictions are computed only once."""

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from tmac_py.base.errors import InputError, TmacError
from tmac_py.base.progress import note
from tmac_py.base.system import physical_memory
from tmac_py.base.text import printable
from tmac_py.nn.blocks import LOGITS_AT_ONCE
from tmac_py.nn.predictions import Predictions
from tmac_py.nn.scoring import score

Predictor = Callable[[Tensor], Predictions]
"""From windows to a model's predictions for them."""

_MOST_HELD_BYTES = 2 << 30
_REFERENCE, _SCORED = "reference", "scored"


@dataclass(frozen=True, slots=True)
class Quality:
    kl_divergence: float
    top1_agreement: float
    perplexity: float


def windows_held(context: int, vocabulary: int) -> int:
    """How many windows of the reference's predictions to keep in memory at a time."""
    window_bytes, memory = 4 * (context - 1) * vocabulary, physical_memory()
    if 2 * window_bytes > memory:
        raise InputError(
            f"The predictions for a window of {context} tokens take {window_bytes / 2**30:.0f} GiB, and do not fit",
            "Lower --context. The context of the memory figure is --ctx-size",
        )
    return max(1, min(_MOST_HELD_BYTES, memory // 8) // window_bytes)


def _quality(label: str, predictor: Predictor, held: list[Tensor], windows: Tensor) -> Quality:
    try:
        perplexities, divergences = score({_REFERENCE: iter(held), _SCORED: predictor(windows)}, windows)
    except TmacError as error:
        error.cause = f"In scoring {printable(label)}: {error.cause}"
        raise
    found = divergences[_REFERENCE, _SCORED]
    return Quality(found.kl_divergence, found.top1_agreement, perplexities[_SCORED])


def score_against(
    reference: Predictions, models: Mapping[str, Predictor], windows: Tensor, at_once: int
) -> tuple[float, dict[str, Quality]]:
    """The reference's perplexity, and each model's quality. All of the reference's predictions can take tens of
    gigabytes, so they are held for `at_once` windows, and each model is loaded again for each such group."""
    groups, parts = torch.split(windows, at_once), math.ceil((windows.shape[1] - 1) / LOGITS_AT_ONCE)
    own: list[float] = []
    found: dict[str, list[Quality]] = {label: [] for label in models}
    for number, group in enumerate(groups, 1):
        which = f", part {number} of {len(groups)}" * (len(groups) > 1)
        note(f"Running the reference{which}")
        # The last group runs the reference to its end, where it makes its own checks.
        held = list(reference if number == len(groups) else islice(reference, len(group) * parts))
        own.append(score({_REFERENCE: iter(held)}, group)[0][_REFERENCE])
        for label, predictor in models.items():
            note(f"Scoring {printable(label)}{which}")
            found[label].append(_quality(label, predictor, held, group))
        held.clear()

    def mean(values: list[float]) -> float:
        return statistics.fmean(values, list(map(len, groups)))

    def perplexity(values: list[float]) -> float:
        return math.exp(mean(list(map(math.log, values))))

    return perplexity(own), {
        label: Quality(
            mean([x.kl_divergence for x in each]),
            mean([x.top1_agreement for x in each]),
            perplexity([x.perplexity for x in each]),
        )
        for label, each in found.items()
    }
