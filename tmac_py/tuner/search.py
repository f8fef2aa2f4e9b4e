"""The search for one core type, shape and phase: screen every kernel, refine the best, confirm against the default."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tmac_py.codegen.schedule import Schedule
from tmac_py.errors import Fault
from tmac_py.specs import WeightSpec
from tmac_py.tuner.space import prefetch_variants
from tmac_py.tuner.timer import Batch, Effort, Trial, candidate

PREFILL_TOKENS, PREFILL_ROWS = 32, 512
_FINALISTS = 3
_SCREENED_COLS = 512
_MIN_GAIN, _MAX_CHANCE = 1.01, 0.01

Measure = Callable[[str, WeightSpec, int, list[str], Effort], Batch]
"""Takes the step's name, the shape, the token count, the candidates and the effort."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    schedule: Schedule
    default_us: float | None = None
    tuned_us: float | None = None
    """For the whole shape and one token. None where nothing was measured."""
    remarks: tuple[str, ...] = ()
    rejected: dict[str, str] = field(default_factory=dict)
    is_pinned: bool = True


def gain(challenger: Trial, holder: Trial) -> float:
    """The median speed ratio over paired rounds, or 1 unless a sign test sets it apart from noise."""
    ratios = [old / new for old, new in zip(holder.nanoseconds, challenger.nanoseconds, strict=False)]
    wins, rounds = sum(ratio > 1 for ratio in ratios), len(ratios)
    chance = sum(math.comb(rounds, count) for count in range(wins, rounds + 1)) / 2**rounds
    is_real = challenger.status == "ok" and chance <= _MAX_CHANCE and statistics.median(ratios) >= _MIN_GAIN
    return statistics.median(ratios) if is_real else 1.0


def search(
    measure: Measure, spec: WeightSpec, phase: str, cpu: int, space: Sequence[Schedule], seconds: float
) -> Result:
    """`space` starts with the default schedule."""
    default, tokens = space[0], 1 if phase == "decode" else PREFILL_TOKENS
    # Prefill works through the rows 128 at a time, so a few hundred behave like all of them.
    timed = spec if phase == "decode" else replace(spec, rows=min(spec.rows, PREFILL_ROWS))
    batches: list[Batch] = []

    def ranked(step: str, schedules: Sequence[Schedule], effort: Effort) -> dict[Schedule, Trial]:
        texts = {candidate(schedule, [cpu]): schedule for schedule in schedules}
        batches.append(measure(step, timed, tokens, list(texts), effort))
        trials = sorted(batches[-1].trials.items(), key=lambda pair: pair[1].median)
        return {texts[text]: trial for text, trial in trials if trial.status == "ok"}

    standing = ranked("screen", space, Effort(3, 15, 0.4 * seconds, _SCREENED_COLS))
    if standing:
        finalists = prefetch_variants(list(standing)[:_FINALISTS])
        standing = ranked("refine", finalists, Effort(3, 25, 0.35 * seconds, _SCREENED_COLS))
    if standing:
        # Fresh rounds, because the best of many noisy timings always looks better than it is.
        challenger = next(iter(standing))
        standing = ranked("confirm", [default, challenger], Effort(15, 101, 0.25 * seconds, spec.cols))

    statuses = {text.partition("@")[0]: trial.status for batch in batches for text, trial in batch.trials.items()}
    rejected = {name: status for name, status in statuses.items() if status in ("wrong", "crashed")}
    if str(default) in rejected:
        cause = f"The default schedule {default} is {rejected[str(default)]} on core {cpu} for {spec}"
        raise Fault("wrong-kernel", cause, "Delete tmac's cache and try again; if it persists, report it")
    if default not in standing:
        return Result(schedule=default, remarks=(f"not tuned: cannot pin to core {cpu}",), is_pinned=False)
    remarks = ("throttled",) * any(batch.was_throttled for batch in batches)
    if batches[-1].is_emulated:
        chosen = challenger if challenger in standing else default
        return Result(schedule=chosen, remarks=("emulated, not measured", *remarks), rejected=rejected)
    ratio = gain(standing[challenger], standing[default]) if challenger in standing else 1.0
    default_us = standing[default].median / 1000 / tokens * spec.rows / timed.rows
    return Result(
        schedule=challenger if ratio > 1 else default,
        default_us=default_us,
        tuned_us=default_us / ratio,
        remarks=remarks,
        rejected=rejected,
    )
