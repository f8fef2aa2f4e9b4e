"""Perplexity, KL divergence and top-1 agreement, from models' predictions."""

import math
from dataclasses import dataclass
from itertools import combinations

from torch import Tensor

from tmac_py.base.errors import TmacError
from tmac_py.base.progress import bar
from tmac_py.nn.blocks import LOGITS_AT_ONCE
from tmac_py.nn.predictions import Predictions


@dataclass(frozen=True, slots=True)
class Divergence:
    kl_divergence: float
    """The mean over tokens, in nats, with the more exact model's distribution as the true one."""
    top1_agreement: float


def score(
    models: dict[str, Predictions], windows: Tensor, allow_nan: bool = False
) -> tuple[dict[str, float], dict[tuple[str, str], Divergence]]:
    """Each model's perplexity, and its divergence from each one before it."""
    targets = (part for window in windows for part in window[1:].split(LOGITS_AT_ONCE))
    losses, sums = dict.fromkeys(models, 0.0), {pair: [0.0, 0.0] for pair in combinations(models, 2)}
    with bar("Scoring", count := windows[:, 1:].numel(), unit="token", leave=False) as progress:
        # Strictly, so that each source runs to its end, where it makes its own checks.
        for part, *found in zip(targets, *models.values(), strict=True):
            logs = dict(zip(models, found, strict=True))
            likeliest = {name: values.numpy().argmax(-1) for name, values in logs.items()}
            for name, values in logs.items():
                losses[name] -= float(values.gather(1, part[:, None]).sum())
                if not (allow_nan or math.isfinite(losses[name])):
                    raise TmacError(f"The {name} model predicts NaN", "Check its weights")
            for (exact, other), own in sums.items():
                own[0] += float((logs[exact] - logs[other][:, : logs[exact].shape[1]]).mul_(logs[exact].exp()).sum())
                own[1] += int((likeliest[exact] == likeliest[other]).sum())
            progress.update(len(part))
    divergences = {pair: Divergence(max(kl, 0) / count, same / count) for pair, (kl, same) in sums.items()}
    return {name: math.exp(min(loss / count, 700)) for name, loss in losses.items()}, divergences
