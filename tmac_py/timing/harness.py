"""Runs kernels/programs/time_command.c on a device, and reads what it prints."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tmac_py.devices.base import Command, Description, Device
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.diagnosis.logs import diagnose
from tmac_py.values.block_types import source_number
from tmac_py.values.cpu import id_of_midr
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import UNTUNED, Tuning

_CRASHES = (132, 133, 135, 136, 139)  # SIGILL, SIGTRAP, SIGBUS, SIGFPE and SIGSEGV on Linux
PLANNED = "kcfg"
"""The candidate that runs each core's own schedules: tuned ones, or else the defaults."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    spec: WeightSpec
    tokens: int
    cold_bytes: int
    """The products cycle through copies of the weights that add up to this, so that none is in cache."""
    read_bytes: int = 0
    sample_seconds: float = 0
    """With 0, one sample passes over all the copies."""
    tuning: Tuning = UNTUNED


@dataclass(frozen=True, slots=True)
class Effort:
    min_rounds: int
    max_rounds: int
    seconds: float = 0
    checked_cols: int = 0
    """The columns on which a named schedule is checked against the reference."""
    grace_seconds: float = 600
    """How long after `seconds` the program counts as hung."""


@dataclass(slots=True)
class Trial:
    status: str = "ok"
    """Or "wrong", "crashed", "unpinned" or, for a peer that this CPU has no kernel for, "absent"."""
    nanoseconds: list[int] = field(default_factory=list)
    """One for each round."""

    @property
    def is_faulty(self) -> bool:
        return self.status in ("wrong", "crashed")

    @property
    def median(self) -> float:
        return statistics.median(self.nanoseconds) if self.status == "ok" and self.nanoseconds else math.inf


@dataclass(slots=True)
class Rounds:
    trials: dict[str, Trial]
    """By candidate."""
    is_emulated: bool
    bytes: dict[str, int] = field(default_factory=dict)
    """The bytes that each candidate reads for one product."""
    clocks: list[int] = field(default_factory=list)
    """For each round, the nanoseconds of a fixed chain of operations."""
    frequency_caps: list[int] = field(default_factory=list)
    """For each round, in kHz, where the device tells it."""


def candidate_name(name: object, cpus: Sequence[int]) -> str:
    """NAME@CPUS, as the timing program and the trial log spell a candidate."""
    return f"{name}@{','.join(map(str, cpus))}"


def first_cpu(candidates: Sequence[str]) -> int:
    return int(candidates[0].partition("@")[2].split(",")[0])


def _arguments(work: Workload, effort: Effort) -> list[str]:
    spec = work.spec
    numbers = [source_number(spec), spec.rows, spec.cols, spec.bits, spec.group_size, spec.zeros]
    numbers += [work.tokens, work.cold_bytes, work.read_bytes, int(work.sample_seconds * 1e9)]
    numbers += [effort.min_rounds, effort.max_rounds, int(effort.seconds * 1000), effort.checked_cols]
    return [str(int(number)) for number in numbers]


def _parse(output: str, candidates: Sequence[str], device: Description) -> tuple[Rounds, str | None]:
    """Also gives the candidate that was being checked when the output ended, if any."""
    rounds, checking = Rounds({text: Trial() for text in candidates}, device.is_emulated), None
    for line in output.splitlines():
        match line.split():
            case ["checking", index]:
                checking = candidates[int(index)]
            case ["checked"]:
                checking = None
            case [("wrong" | "unpinned" | "absent") as status, index]:
                rounds.trials[candidates[int(index)]].status = status
            case ["bytes", index, count]:
                rounds.bytes[candidates[int(index)]] = int(count)
            case ["time", index, nanoseconds]:
                rounds.trials[candidates[int(index)]].nanoseconds.append(int(nanoseconds))
            case ["round", clock, cap]:
                rounds.clocks.append(int(clock))
                rounds.frequency_caps += [int(cap)] if int(cap) else []
            case ["midr", midr]:  # an emulator's core is not the one that /proc/cpuinfo describes
                rounds.is_emulated |= id_of_midr(int(midr)) != device.cpu.core_id_of(first_cpu(candidates))
    return rounds, checking


def run_rounds(device: Device, program: str, work: Workload, candidates: Sequence[str], effort: Effort) -> Rounds:
    """Checks the candidates, and times them interleaved. If one crashes in its check, the rest run again without it."""
    arguments = [program, "time", *_arguments(work, effort), *candidates]
    with holding_tuning(device, work.tuning) as environment:
        outcome = device.run(Command(arguments, effort.seconds + effort.grace_seconds, environment))
    rounds, checking = _parse(outcome.text, candidates, device.description)
    if outcome.status == 0:
        return rounds
    if checking is None or outcome.status not in _CRASHES:
        raise diagnose(outcome, "The timing program")
    if others := [text for text in candidates if text != checking]:
        rounds = run_rounds(device, program, work, others, effort)
    rounds.trials[checking] = Trial("crashed")
    return rounds
