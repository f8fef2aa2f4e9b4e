"""Times the tuner's candidates on a device, and waits out throttling."""

import statistics
import time
from dataclasses import dataclass, replace

from tmac_py.base.progress import note
from tmac_py.devices.base import Device
from tmac_py.devices.throttling import Throttling
from tmac_py.timing.harness import Effort, Rounds, Trial, Workload, first_cpu, run_rounds
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import UNTUNED, Tuning

COOLING_SECONDS = 10.0
_MAX_COOLINGS = 6
_SLOWER_CLOCK = 1.15
_MIN_COLD_BYTES = 128 << 20  # phones do not report their system-level cache
_SAMPLE_SECONDS = 0.002


@dataclass(slots=True)
class Batch:
    """Candidates that were timed against each other, by their text: SCHEDULE@CPUS."""

    trials: dict[str, Trial]
    is_emulated: bool = False
    was_throttled: bool = False
    vitals: Throttling | None = None
    """Read just after the timing."""

    @property
    def faults(self) -> dict[str, str]:
        """The status of each candidate that was wrong or crashed."""
        return {candidate: trial.status for candidate, trial in self.trials.items() if trial.is_faulty}


class Timer:
    def __init__(self, device: Device, program: str, deadline: float) -> None:
        self._device, self._program, self._deadline = device, program, deadline
        self._best_clock: dict[int, float] = {}
        self._best_cap: dict[int, int] = {}
        self.is_emulated = device.description.is_emulated

    def _run(self, spec: WeightSpec, tokens: int, candidates: list[str], effort: Effort, tuning: Tuning) -> Rounds:
        cold_bytes = max(_MIN_COLD_BYTES, 4 * self._device.description.cache_bytes)
        if self.is_emulated:  # emulation proves correctness, never speed, so it gets the least work that does
            spec, cold_bytes, tokens = replace(spec, rows=min(spec.rows, 64)), 0, min(tokens, 8)
            effort = Effort(2, 2, 0, min(effort.checked_cols, 512))
        work = Workload(spec=spec, tokens=tokens, cold_bytes=cold_bytes, sample_seconds=_SAMPLE_SECONDS, tuning=tuning)
        rounds = run_rounds(self._device, self._program, work, candidates, effort)
        self.is_emulated |= rounds.is_emulated
        return rounds

    def _is_throttled(self, cpu: int, rounds: Rounds) -> bool:
        """Compares the clock and the frequency cap with the best that this core has shown so far."""
        if not rounds.clocks:
            return False
        clock, caps = statistics.median(rounds.clocks), rounds.frequency_caps
        best_clock = self._best_clock[cpu] = min(clock, self._best_clock.get(cpu, clock))
        best_cap = self._best_cap[cpu] = max([*caps, self._best_cap.get(cpu, 0)])
        return min(caps, default=best_cap) < best_cap or (not self.is_emulated and clock > _SLOWER_CLOCK * best_clock)

    def measure(
        self, spec: WeightSpec, tokens: int, candidates: list[str], effort: Effort, tuning: Tuning = UNTUNED
    ) -> Batch:
        cpu = first_cpu(candidates)
        for coolings in range(_MAX_COOLINGS + 1):
            rounds = self._run(spec, tokens, candidates, effort, tuning)
            is_throttled = self._is_throttled(cpu, rounds)
            if not is_throttled or coolings == _MAX_COOLINGS or time.monotonic() + COOLING_SECONDS > self._deadline:
                break
            note(f"{self._device.name}: core {cpu} is throttled; waiting {COOLING_SECONDS:g} s to time it again")
            time.sleep(COOLING_SECONDS)
        if is_throttled:  # it will not recover, so this is its speed from now on
            del self._best_clock[cpu], self._best_cap[cpu]
        return Batch(rounds.trials, self.is_emulated, is_throttled, self._device.vitals())
