"""Checks and times candidates on a device with `tmac-kernels time`, and waits out throttling."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tmac_py.devices.base import Command, Device
from tmac_py.devices.cpu import id_of_midr
from tmac_py.diagnosis.logs import diagnose
from tmac_py.intn.layout import Layout
from tmac_py.native.library import layout_fields
from tmac_py.progress import note
from tmac_py.specs import WeightSpec

COOLING_SECONDS = 10.0
_MAX_COOLINGS = 6
_SLOWER_CLOCK = 1.15
_MIN_COLD_BYTES = 128 << 20  # phones do not report their system-level cache
_SLACK_SECONDS = 600
_CRASHES = (132, 133, 135, 136, 139)  # SIGILL, SIGTRAP, SIGBUS, SIGFPE and SIGSEGV on Linux


@dataclass(frozen=True, slots=True)
class Effort:
    min_rounds: int
    max_rounds: int
    seconds: float
    checked_cols: int
    """How much of the width the check against the reference covers."""


@dataclass(slots=True)
class Trial:
    status: str = "ok"
    """Or "wrong", "crashed" or "unpinned"; only an "ok" trial can win."""
    nanoseconds: list[int] = field(default_factory=list)
    """One for each round."""

    @property
    def median(self) -> float:
        return statistics.median(self.nanoseconds) if self.status == "ok" and self.nanoseconds else math.inf


@dataclass(slots=True)
class Batch:
    """Candidates that were timed against each other, by their text: SCHEDULE@CPUS."""

    trials: dict[str, Trial]
    is_emulated: bool = False
    was_throttled: bool = False


def candidate(schedule: object, cpus: Sequence[int]) -> str:
    return f"{schedule}@{','.join(map(str, cpus))}"


class Timer:
    def __init__(self, device: Device, program: str, deadline: float) -> None:
        self._device, self._program, self._deadline = device, program, deadline
        self._best_clock: dict[int, float] = {}
        self._best_cap: dict[int, int] = {}
        described = device.description
        self._core_of = {cpu: cluster.core_id for cluster in described.cpu.clusters for cpu in cluster.cpus}
        self.is_emulated = described.is_emulated

    def _run(
        self, spec: WeightSpec, tokens: int, candidates: list[str], effort: Effort, environment: Mapping[str, str]
    ) -> tuple[dict[str, Trial], list[tuple[int, int]]]:
        """The trials, and each round's clock probe and frequency cap."""
        cold_bytes = max(_MIN_COLD_BYTES, 4 * self._device.description.cache_bytes)
        if self.is_emulated:  # emulation proves correctness, never speed, so it gets the least work that does
            spec, cold_bytes, tokens = replace(spec, rows=min(spec.rows, 64)), 0, min(tokens, 8)
            effort = Effort(2, 2, 0, min(effort.checked_cols, 512))
        numbers = [*layout_fields(Layout.default(spec)), tokens, cold_bytes, effort.min_rounds, effort.max_rounds]
        numbers += [int(effort.seconds * 1000), effort.checked_cols]
        command = [self._program, "time", *map(str, numbers), *candidates]
        outcome = self._device.run(Command(command, effort.seconds + _SLACK_SECONDS, environment))

        trials, rounds, checking = {text: Trial() for text in candidates}, [], None
        for line in outcome.text.splitlines():
            match line.split():
                case ["checking", index]:
                    checking = candidates[int(index)]
                case ["checked"]:
                    checking = None
                case [("wrong" | "unpinned") as status, index, *_]:
                    trials[candidates[int(index)]].status = status
                case ["time", index, nanoseconds]:
                    trials[candidates[int(index)]].nanoseconds.append(int(nanoseconds))
                case ["round", clock, cap]:
                    rounds.append((int(clock), int(cap)))
                case ["midr", midr] if id_of_midr(int(midr)) != self._core_of[_first_cpu(candidates)]:
                    self.is_emulated = True  # the core is not the one that /proc/cpuinfo describes
        if outcome.status == 0:
            return trials, rounds
        if checking is None or outcome.status not in _CRASHES:
            raise diagnose(outcome, "The timing program")
        others = [text for text in candidates if text != checking]
        trials, rounds = self._run(spec, tokens, others, effort, environment) if others else ({}, [])
        return trials | {checking: Trial("crashed")}, rounds

    def _is_throttled(self, cpu: int, rounds: list[tuple[int, int]]) -> bool:
        """Against the best that this core has shown so far."""
        if not rounds:
            return False
        clock, caps = statistics.median(clock for clock, _ in rounds), [cap for _, cap in rounds if cap]
        best_clock = self._best_clock[cpu] = min(clock, self._best_clock.get(cpu, clock))
        best_cap = self._best_cap[cpu] = max([*caps, self._best_cap.get(cpu, 0)])
        return min(caps, default=best_cap) < best_cap or (not self.is_emulated and clock > _SLOWER_CLOCK * best_clock)

    def measure(
        self, spec: WeightSpec, tokens: int, candidates: list[str], effort: Effort, environment: Mapping[str, str] = {}
    ) -> Batch:
        cpu = _first_cpu(candidates)
        for coolings in range(_MAX_COOLINGS + 1):
            trials, rounds = self._run(spec, tokens, candidates, effort, environment)
            is_throttled = self._is_throttled(cpu, rounds)
            if not is_throttled or coolings == _MAX_COOLINGS or time.monotonic() + COOLING_SECONDS > self._deadline:
                break
            note(f"{self._device.name}: core {cpu} is throttled; waiting {COOLING_SECONDS:g} s to time it again")
            time.sleep(COOLING_SECONDS)
        if is_throttled:  # it will not recover, so this is its speed from now on
            del self._best_clock[cpu], self._best_cap[cpu]
        return Batch(trials, self.is_emulated, is_throttled)


def _first_cpu(candidates: list[str]) -> int:
    return int(candidates[0].partition("@")[2].split(",")[0])
