"""Chooses how a device multiplies long batches. Cores share a matrix unit, so all of them are timed at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tmac_py.codegen.panels.microkernel_choice import all_microkernels
from tmac_py.devices.base import Description
from tmac_py.timing.harness import PLANNED, Effort, candidate_name
from tmac_py.tuner.search import Measure, significant_speedup
from tmac_py.values.panels import NO_PANELS, PANEL_COLS, Microkernel, Panels, panels_text
from tmac_py.values.specs import WeightSpec

_TOKENS = 256


@dataclass(frozen=True, slots=True)
class PanelResult:
    panels: Panels | None = None
    """None if nothing beat the defaults."""
    speedup: float | None = None
    rejected: dict[str, str] = field(default_factory=dict)


def runnable_microkernels(described: Description) -> list[Microkernel]:
    return [x for x in all_microkernels(described.isa) if not x.needs or x.needs in described.cpu.features]


def choose_panels(
    measure: Measure, spec: WeightSpec, cpus: Sequence[int], microkernels: Sequence[Microkernel], seconds: float
) -> PanelResult:
    choices: list[Panels] = [*microkernels, NO_PANELS]
    candidates, usual = {candidate_name(panels_text(x), cpus): x for x in choices}, candidate_name(PLANNED, cpus)
    checked_cols = 2 * PANEL_COLS
    batch = measure("screen", spec, _TOKENS, list(candidates), Effort(3, 15, seconds / 2, checked_cols))
    rejected = {panels_text(candidates[text]): status for text, status in batch.faults.items()}
    correct = [text for text, trial in batch.trials.items() if trial.status == "ok"]
    if batch.is_emulated:  # emulation times too few tokens to repay any panel
        correct = [text for text in correct if candidates[text] != NO_PANELS]
    if not correct:
        return PanelResult(rejected=rejected)
    best = min(correct, key=lambda text: batch.trials[text].median)
    if batch.is_emulated:
        return PanelResult(candidates[best], rejected=rejected)
    trials = measure("confirm", spec, _TOKENS, [usual, best], Effort(9, 51, seconds / 2, checked_cols)).trials
    speedup = significant_speedup(trials[best], trials[usual])
    return PanelResult(candidates[best] if speedup > 1 else None, speedup, rejected)
