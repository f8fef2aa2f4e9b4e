"""Tunes one device: every core type, shape and phase within a time budget, and then the cores to use."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import product
from pathlib import Path
from threading import Event

from tmac_py import __version__, cache
from tmac_py.codegen.defaults import default_schedule
from tmac_py.codegen.schedule import PHASES, Kernel, KernelFormat, Schedule
from tmac_py.devices.base import Device
from tmac_py.devices.cpu import Cpu, format_cpus
from tmac_py.intn.kcfg import VERSION, Kcfg
from tmac_py.intn.layout import Layout
from tmac_py.intn.tuned import CORE_PREFIX
from tmac_py.llama.placement import place
from tmac_py.native import objects
from tmac_py.native.programs import kernels_program
from tmac_py.progress import bar, note
from tmac_py.specs import WeightSpec
from tmac_py.tuner.log import TrialLog, open_log
from tmac_py.tuner.search import Result, search
from tmac_py.tuner.space import code_variants
from tmac_py.tuner.timer import Batch, Effort, Timer, candidate

_EMULATED_CANDIDATES = 6
_AS_GOOD = 1.02  # fewer cores win unless more are faster than this: they run cooler
_MAX_CORE_SETS = 16


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Cell:
    core_id: str
    spec: WeightSpec
    phase: str

    @property
    def key(self) -> str:
        return f"{self.phase}.{self.spec.name}"


@dataclass(slots=True)
class Tuning:
    device: Device
    output: Path
    results: dict[Cell, Result] = field(default_factory=dict)
    cpus: Sequence[int] = ()
    """Empty if the choice could not be measured."""
    is_emulated: bool = False
    is_complete: bool = True


def core_sets(cpu: Cpu) -> list[list[int]]:
    """The fastest n cores for each n; a large machine is sampled."""
    count = len(cpu.cpus)
    sizes = sorted({1, *(-(-count * step // _MAX_CORE_SETS) for step in range(1, _MAX_CORE_SETS + 1))})
    return [cpu.cpus[:size] for size in sizes if size <= 256]


def _plain(text: str) -> str:
    """A device's own words must stay one value of the kcfg."""
    return " ".join(text.replace("#", " ").replace(";", " ").split())


def _as_kcfg(tuning: Tuning, layouts: list[Layout]) -> Kcfg:
    described = tuning.device.description
    head = {
        "version": VERSION,
        "device": _plain(described.model),
        "tuned_by": f"tmac {__version__}",
        "date": str(date.today()),
    }
    head["measured"] = str(any(result.tuned_us for result in tuning.results.values())).lower()
    if tuning.cpus:
        head |= {"cpus": format_cpus(tuning.cpus), "threads": str(len(tuning.cpus))}
    sections = Kcfg.of_layouts(layouts).sections | {"tmac": head}
    for core_id, clusters in described.cpu.core_types.items():
        results = {cell.key: result for cell, result in tuning.results.items() if cell.core_id == core_id}
        is_measured = all(result.tuned_us for result in results.values())
        remarks = dict.fromkeys(remark for result in results.values() for remark in result.remarks)
        sections[CORE_PREFIX + core_id] = {
            "name": _plain(clusters[0].name),
            "cpus": format_cpus(cpu for cluster in clusters for cpu in cluster.cpus),
            "isa": described.isa.name,
            "measured": str(is_measured).lower(),
            "source": ", ".join([f"timed on {_plain(described.model)}"] * is_measured + list(remarks)),
            **{key: str(result.schedule) for key, result in results.items()},
        }
    return Kcfg(sections)


class _Session:
    def __init__(self, tuning: Tuning, layouts: list[Layout], deadline: float, stop: Event) -> None:
        self.tuning, self.layouts, self.deadline, self.stop = tuning, layouts, deadline, stop
        self.described = tuning.device.description
        specs = dict.fromkeys(layout.spec for layout in layouts)
        # If time runs out, what is left undone is what matters least: prefill, and the slowest cores.
        self.cells = [
            Cell(core, spec, phase) for phase, core, spec in product(PHASES, self.described.cpu.core_types, specs)
        ]
        kernels = {
            Kernel.checked(self.described.isa, KernelFormat.of(cell.spec), schedule)
            for cell in self.cells
            for schedule in self.space(cell)
        }
        (program,) = tuning.device.push([kernels_program(self.described.isa, kernels)])
        self.timer = Timer(tuning.device, program, deadline)

    def space(self, cell: Cell) -> list[Schedule]:
        """The default comes first. All cores must use one method, which the fastest, being tuned first, decides."""
        isa, format = self.described.isa, KernelFormat.of(cell.spec)
        default = default_schedule(isa, format, cell.phase, cell.core_id)
        schedules = code_variants(isa, format, cell.phase, default.prefetch)
        if self.described.is_emulated:
            schedules = schedules[:: -(-len(schedules) // _EMULATED_CANDIDATES)]
        if leader := next((result for other, result in self.tuning.results.items() if other.key == cell.key), None):
            default = default if default.method == leader.schedule.method else leader.schedule
            schedules = [schedule for schedule in schedules if schedule.method == default.method]
        return list(dict.fromkeys([default, *schedules]))

    def measure(
        self,
        log: TrialLog,
        prefix: str,
        step: str,
        spec: WeightSpec,
        tokens: int,
        candidates: list[str],
        effort: Effort,
        **environment: str,
    ) -> Batch:
        def afresh() -> Batch:
            if self.stop.is_set():
                raise KeyboardInterrupt
            if step == "screen" and time.monotonic() > self.deadline:
                raise _OutOfTime
            return self.timer.measure(spec, tokens, candidates, effort, environment)

        batch = log.recall_or(f"{prefix}/{step}", candidates, afresh)
        self.tuning.is_emulated |= batch.is_emulated
        return batch

    def tune_cell(self, log: TrialLog, cell: Cell, seconds: float) -> Result:
        space, clusters = self.space(cell), self.described.cpu.core_types[cell.core_id]
        try:
            # Highest first, as core 0 takes the interrupts; the others are tried if one is parked or forbidden.
            for cpu in [cpu for cluster in clusters for cpu in reversed(cluster.cpus)][:4]:
                measure = partial(self.measure, log, f"{cell.core_id}/{cell.key}/cpu{cpu}")
                if (result := search(measure, cell.spec, cell.phase, cpu, space, seconds)).is_pinned:
                    break
        except _OutOfTime:
            result = Result(schedule=space[0], remarks=("not tuned: out of time",), is_pinned=False)
        self.tuning.is_complete &= result.is_pinned
        return result

    def choose_cpus(self, log: TrialLog, seconds: float) -> Sequence[int]:
        """Times decoding of the largest shape with the schedules just chosen."""
        sets = {candidate("kcfg", cpus): cpus for cpus in core_sets(self.described.cpu)}
        spec = max((layout.spec for layout in self.layouts), key=lambda spec: spec.code_bytes)
        with self.tuning.device.holding({"kcfg.ini": _as_kcfg(self.tuning, self.layouts).text().encode()}) as paths:
            effort = Effort(7, 101, seconds, spec.cols)
            batch = self.measure(log, "cores", spec.name, spec, 1, list(sets), effort, TMAC_KCFG_FILE=paths["kcfg.ini"])
        times = {text: trial.median for text, trial in batch.trials.items() if trial.status == "ok"}
        if batch.is_emulated:  # its timings mean nothing, so the choice is the one made without a kcfg
            usual = place(self.described, None, None).cpus or self.described.cpu.cpus
            return usual if candidate("kcfg", usual) in times else ()
        return next(
            (cpus for text, cpus in sets.items() if text in times and times[text] <= _AS_GOOD * min(times.values())), ()
        )

    def run(self, log: TrialLog) -> None:
        name = self.tuning.device.name
        if log.earlier:
            note(f"{name}: resuming after {len(log.earlier)} logged batches of trials")
        with bar(f"Tuning {name}", len(self.cells) + 1, unit="search") as progress:
            for done, cell in enumerate(self.cells):
                # The rest of each share goes to starting programs and checking candidates.
                share = 0.7 * max(0, self.deadline - time.monotonic()) / (len(self.cells) + 1 - done)
                self.tuning.results[cell] = self.tune_cell(log, cell, share)
                progress.update()
            self.tuning.cpus = self.choose_cpus(log, 0.7 * max(0, self.deadline - time.monotonic()))
            progress.update()


def log_path(output: Path) -> Path:
    return output.with_name(f"{output.name.removesuffix('.ini')}.trials.jsonl")


def tune(device: Device, layouts: list[Layout], output: Path, budget: float, stop: Event) -> Tuning:
    deadline, tuning, described = time.monotonic() + budget, Tuning(device, output), device.description
    run = cache.digest(
        device.name, described.model, described.cpu.clusters, described.isa.name, objects.sources_digest()
    )
    with open_log(log_path(output), run) as log:
        _Session(tuning, layouts, deadline, stop).run(log)
        _as_kcfg(tuning, layouts).write(output)
        if tuning.is_complete:
            log.finish()
    return tuning
