"""Chooses a core's schedule of attention for decoding."""

from dataclasses import dataclass, field

from tmac_py.timing.harness import Effort, candidate_name
from tmac_py.tuner.search import Measure, significant_speedup
from tmac_py.values.attention import AttentionSchedule
from tmac_py.values.specs import WeightSpec


@dataclass(frozen=True, slots=True)
class AttentionResult:
    schedule: AttentionSchedule | None = None
    """None if nothing beat the default."""
    speedup: float | None = None
    rejected: dict[str, str] = field(default_factory=dict)


def choose_attention(
    measure: Measure, spec: WeightSpec, cpu: int, default: AttentionSchedule, seconds: float
) -> AttentionResult:
    """`spec` may be any: the timing program needs a matrix, and attention does not use it."""
    candidates, usual = {candidate_name(x, [cpu]): x for x in AttentionSchedule.all()}, candidate_name(default, [cpu])
    batch = measure("screen", spec, 1, list(candidates), Effort(5, 51, seconds / 2))
    rejected = {str(candidates[text]): status for text, status in batch.faults.items()}
    best = min(candidates, key=lambda text: batch.trials[text].median)
    if best == usual or batch.trials[best].status != "ok":
        return AttentionResult(rejected=rejected)
    if batch.is_emulated or batch.trials[usual].status != "ok":
        return AttentionResult(candidates[best], rejected=rejected)
    trials = measure("confirm", spec, 1, [usual, best], Effort(9, 101, seconds / 2)).trials
    speedup = significant_speedup(trials[best], trials[usual])
    return AttentionResult(candidates[best] if speedup > 1 else None, speedup, rejected)
