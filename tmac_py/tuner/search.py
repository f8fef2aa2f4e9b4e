"""The search for one core type, shape and phase: screen every kernel, refine the best, confirm against the default."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from tmac_py.base.errors import Fault
from tmac_py.timing.harness import Effort, Trial, candidate_name
from tmac_py.timing.request import request_cost
from tmac_py.tuner.timer import Batch
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.specs import WeightSpec
from tmac_py.values.variants import CodeLayout

PREFILL_TOKENS, PREFILL_ROWS = 32, 512
_FINALISTS = 3
_PREFETCH_BYTES = (0, 256, 512, 1024, 2048, 4096, 8192, 16384)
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


def significant_speedup(challenger: Trial, baseline: Trial) -> float:
    """The median speed ratio over paired rounds, or 1 unless a sign test sets it apart from noise."""
    ratios = [old / new for old, new in zip(baseline.nanoseconds, challenger.nanoseconds, strict=False)]
    wins, rounds = sum(ratio > 1 for ratio in ratios), len(ratios)
    chance = sum(math.comb(rounds, count) for count in range(wins, rounds + 1)) / 2**rounds
    is_real = challenger.status == "ok" and chance <= _MAX_CHANCE and statistics.median(ratios) >= _MIN_GAIN
    return statistics.median(ratios) if is_real else 1.0


def _without_rejected(ranking: dict[Schedule, Trial], rejected: Iterable[Schedule]) -> dict[Schedule, Trial]:
    """A fault is in the generated code, so it rules out that code at every prefetch distance and in later batches."""
    faulty = {schedule.code_name for schedule in rejected}
    return {schedule: trial for schedule, trial in ranking.items() if schedule.code_name not in faulty}


def _timed_work(spec: WeightSpec, phase: str) -> tuple[WeightSpec, int]:
    """The shape and the tokens. Prefill works through the rows 128 at a time, so a few hundred behave like all."""
    return (spec, 1) if phase == "decode" else (replace(spec, rows=min(spec.rows, PREFILL_ROWS)), PREFILL_TOKENS)


def fastest_layout(
    measures: dict[str, Measure], spec: WeightSpec, cpu: int, defaults: dict[str, list[Schedule]], seconds: float
) -> CodeLayout:
    """The fastest for a typical request. For each phase, `defaults` has a schedule of each layout, the default
    first."""
    costs = []
    for phase in PHASES:
        (timed, tokens), texts = _timed_work(spec, phase), [candidate_name(x, [cpu]) for x in defaults[phase]]
        batch = measures[phase]("layout", timed, tokens, texts, Effort(7, 25, seconds / 2, _SCREENED_COLS))
        if batch.is_emulated:
            return defaults[phase][0].layout
        costs.append([batch.trials[text].median / tokens / timed.rows for text in texts])
    usual, *others = map(request_cost, *costs)
    weighed = [usual / _MIN_GAIN, *others]
    return defaults["decode"][weighed.index(min(weighed))].layout


def search(
    measure: Measure, spec: WeightSpec, phase: str, cpu: int, space: Sequence[Schedule], seconds: float
) -> Result:
    """`space` starts with the default schedule."""
    default, (timed, tokens) = space[0], _timed_work(spec, phase)
    batches: list[Batch] = []
    rejected: dict[Schedule, str] = {}

    def ranked(step: str, schedules: Sequence[Schedule], effort: Effort) -> dict[Schedule, Trial]:
        texts = {candidate_name(schedule, [cpu]): schedule for schedule in schedules}
        batches.append(measure(step, timed, tokens, list(texts), effort))
        trials = sorted(batches[-1].trials.items(), key=lambda pair: pair[1].median)
        rejected.update({texts[text]: trial.status for text, trial in trials if trial.is_faulty})
        return _without_rejected({texts[text]: trial for text, trial in trials if trial.status == "ok"}, rejected)

    ranking = ranked("screen", space, Effort(3, 15, 0.4 * seconds, _SCREENED_COLS))
    if ranking:
        finalists = [replace(x, prefetch=distance) for x in list(ranking)[:_FINALISTS] for distance in _PREFETCH_BYTES]
        refined = ranked("refine", finalists, Effort(3, 25, 0.35 * seconds, _SCREENED_COLS))
        ranking = refined or _without_rejected(ranking, rejected)
    if ranking:
        # Fresh rounds, because the best of many noisy timings always looks better than it is.
        challenger = next(iter(ranking))
        ranking = ranked("confirm", [default, challenger], Effort(15, 101, 0.25 * seconds, spec.cols))

    if status := next((status for x, status in rejected.items() if x.code_name == default.code_name), None):
        cause = f"The default schedule {default} is {status} on core {cpu} for {spec}"
        raise Fault("wrong-kernel", cause, "Run `tmac cache prune --all` and try again; if it persists, report it")
    names = {str(schedule): status for schedule, status in rejected.items()}
    if default not in ranking:
        remark = f"not tuned: cannot pin to core {cpu}"
        return Result(schedule=default, remarks=(remark,), rejected=names, is_pinned=False)
    remarks = ("throttled",) * any(batch.was_throttled for batch in batches)
    if batches[-1].is_emulated:
        chosen = challenger if challenger in ranking else default
        return Result(schedule=chosen, remarks=("emulated, not measured", *remarks), rejected=names)
    ratio = significant_speedup(ranking[challenger], ranking[default]) if challenger in ranking else 1.0
    default_us = ranking[default].median / 1000 / tokens * spec.rows / timed.rows
    return Result(
        schedule=challenger if ratio > 1 else default,
        default_us=default_us,
        tuned_us=default_us / ratio,
        remarks=remarks,
        rejected=names,
    )
