"""Tunes one device: every core type, shape and phase within a time budget, then the cores, panels and attention."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from itertools import product
from pathlib import Path
from threading import Event

from tmac_py import __version__
from tmac_py.base.digests import digest
from tmac_py.base.errors import Fault
from tmac_py.base.progress import bar, note
from tmac_py.codegen.default_table import default_attention
from tmac_py.codegen.defaults import default_schedule, layouts_of
from tmac_py.codegen.families import checked_kernel, search_space
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.codegen.panels.microkernel_choice import least_tokens
from tmac_py.compiler.programs import kernels_program, program_digest
from tmac_py.devices.base import Device
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import kcfg_of
from tmac_py.llama_run.core_placement import place
from tmac_py.packing.shapes import Shapes
from tmac_py.timing.harness import PLANNED, Effort, candidate_name
from tmac_py.tuner.attention import AttentionResult, choose_attention
from tmac_py.tuner.log import TrialLog, open_log
from tmac_py.tuner.panels import PanelResult, choose_panels, runnable_microkernels
from tmac_py.tuner.search import Measure, Result, fastest_layout, search
from tmac_py.tuner.timer import Batch, Timer
from tmac_py.values.attention import AttentionSchedule
from tmac_py.values.cpu import format_cpus
from tmac_py.values.kernel import ALL_FORMATS, KernelFormat
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import GGML, OURS, OWNER_KEY, UNTUNED, CoreTuning, TunedSchedule, Tuning
from tmac_py.values.variants import CodeLayout

_EMULATED_CANDIDATES = 6
_AS_GOOD = 1.02  # fewer cores win unless more are faster than this: they run cooler
_MAX_CORE_SETS = 16

GgmlComparison = Callable[[Device, Sequence[int], Tuning, Sequence[WeightSpec]], dict[WeightSpec, float]]
"""Times the stock specs on these cores, and gives the tuned kernels' speedups over ggml's."""


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Task:
    core_id: str
    spec: WeightSpec
    phase: str

    @property
    def key(self) -> str:
        return f"{self.phase}.{self.spec.name}"


@dataclass(slots=True)
class DeviceResult:
    device: Device
    output: Path
    results: dict[Task, Result] = field(default_factory=dict)
    cpus: Sequence[int] = ()
    """Empty if the choice could not be measured."""
    panels: PanelResult = field(default_factory=PanelResult)
    attention: dict[str, AttentionResult] = field(default_factory=dict)
    """By core type."""
    over_ggml: dict[WeightSpec, float] = field(default_factory=dict)
    is_emulated: bool = False
    is_complete: bool = True


def core_sets(cpus: Sequence[int]) -> list[Sequence[int]]:
    """The fastest n cores for each n; a large machine is sampled."""
    sizes = sorted({1, *(-(-len(cpus) * step // _MAX_CORE_SETS) for step in range(1, _MAX_CORE_SETS + 1))})
    return [cpus[:size] for size in sizes if size <= 256]


def _core_tuning(found: DeviceResult, core_id: str) -> CoreTuning:
    described = found.device.description
    clusters = described.cpu.core_types[core_id]
    results = {task: result for task, result in found.results.items() if task.core_id == core_id}
    is_measured = all(result.tuned_us for result in results.values())
    remarks = list(dict.fromkeys(remark for result in results.values() for remark in result.remarks))
    notes = {
        "name": clusters[0].name,
        "cpus": format_cpus(cpu for cluster in clusters for cpu in cluster.cpus),
        "source": ", ".join([f"timed on {described.model}", *remarks] if is_measured else remarks),
    }
    return CoreTuning(
        core_id=core_id,
        isa=described.isa,
        schedules=tuple(TunedSchedule(task.phase, task.spec, result.schedule) for task, result in results.items()),
        panels=found.panels.panels,
        attention=found.attention.get(core_id, AttentionResult()).schedule,
        owners=tuple((f"{OWNER_KEY}.{x.name}", OURS if ratio > 1 else GGML) for x, ratio in found.over_ggml.items()),
        is_measured=is_measured,
        notes=tuple(notes.items()),
    )


def _tuning(found: DeviceResult) -> Tuning:
    described = found.device.description
    notes = {
        "device": described.model,
        "tuned_by": f"tmac {__version__}",
        "date": str(date.today()),
        "measured": str(any(result.tuned_us for result in found.results.values())).lower(),
    }
    return Tuning(
        cores=tuple(_core_tuning(found, core_id) for core_id in described.cpu.core_types),
        cpus=tuple(found.cpus) or None,
        threads=len(found.cpus) or None,
        notes=tuple(notes.items()),
    )


class _Session:
    def __init__(self, result: DeviceResult, specs: Iterable[WeightSpec], budget: float, stop: Event) -> None:
        self.result, self.specs, self.stop = result, list(dict.fromkeys(specs)), stop
        self.described, self.granted = result.device.description, result.device.granted_cpus
        # If time runs out, what is left undone is what matters least: prefill, and the slowest cores.
        self.tasks = [
            Task(core, spec, phase) for phase, core, spec in product(PHASES, self.described.cpu.core_types, self.specs)
        ]
        isa = self.described.isa
        candidates = (
            checked_kernel(isa, KernelFormat.of(task.spec), schedule)
            for task in self.tasks
            for layout in layouts_of(isa, KernelFormat.of(task.spec))
            for schedule in self.space(task, layout)
        )
        kernels = kernels_for(isa, map(KernelFormat.of, self.specs)).with_kernels(candidates)
        kernels = kernels.with_microkernels(runnable_microkernels(self.described))
        kernels = kernels.with_attention(AttentionSchedule.all())
        (program,) = result.device.push([kernels_program(kernels)])
        self.deadline, self.has_searched = time.monotonic() + budget, False  # building and pushing are not counted
        self.timer = Timer(result.device, program, self.deadline)

    def space(self, task: Task, layout: CodeLayout) -> list[Schedule]:
        """The default comes first. All cores must use one family, which the fastest, being tuned first, decides."""
        isa, format = self.described.isa, KernelFormat.of(task.spec)
        default = default_schedule(isa, format, task.phase, task.core_id, layout=layout)
        schedules = [x for x in search_space(isa, format, task.phase, default.prefetch) if x.layout is layout]
        if self.described.is_emulated:
            schedules = schedules[:: -(-len(schedules) // _EMULATED_CANDIDATES)]
        if first := next((result for other, result in self.result.results.items() if other.key == task.key), None):
            default = default if default.family == first.schedule.family else first.schedule
            schedules = [schedule for schedule in schedules if schedule.family == default.family]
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
        tuning: Tuning = UNTUNED,
    ) -> Batch:
        def afresh() -> Batch:
            if self.stop.is_set():
                raise KeyboardInterrupt
            if step in ("layout", "screen") and self.has_searched and time.monotonic() > self.deadline:
                raise _OutOfTime
            self.has_searched |= step != "layout"  # one search always runs, so that every run gets further
            return self.timer.measure(spec, tokens, candidates, effort, tuning)

        batch = log.recall_or(f"{prefix}/{step}", candidates, afresh)
        self.result.is_emulated |= batch.is_emulated
        return batch

    def measure_of(self, log: TrialLog, task: Task, cpu: int) -> Measure:
        return partial(self.measure, log, f"{task.core_id}/{task.key}/cpu{cpu}")

    def layout_for(self, log: TrialLog, task: Task, cpus: Sequence[int], seconds: float) -> CodeLayout:
        """The weights are in memory once, so a shape's first task decides for all its cores and both phases."""
        if earlier := next((x for other, x in self.result.results.items() if other.spec == task.spec), None):
            return earlier.schedule.layout
        layouts = layouts_of(self.described.isa, KernelFormat.of(task.spec))
        if len(layouts) == 1 or not cpus:
            return layouts[0]
        tasks = {phase: replace(task, phase=phase) for phase in PHASES}
        defaults = {phase: [self.space(own, layout)[0] for layout in layouts] for phase, own in tasks.items()}
        measures = {phase: self.measure_of(log, own, cpus[0]) for phase, own in tasks.items()}
        try:
            return fastest_layout(measures, task.spec, cpus[0], defaults, seconds)
        except _OutOfTime:
            return layouts[0]

    def cpus_of(self, core_id: str) -> list[int]:
        """Highest first, as core 0 takes the interrupts; the others are tried if one is taken away."""
        clusters = self.described.cpu.core_types[core_id]
        return [cpu for cluster in clusters for cpu in reversed(cluster.cpus) if cpu in self.granted]

    def tune_task(self, log: TrialLog, task: Task, seconds: float) -> Result:
        cpus = self.cpus_of(task.core_id)
        space = self.space(task, self.layout_for(log, task, cpus, seconds / 4))
        result = Result(schedule=space[0], remarks=("not tuned: no such core was granted",), is_pinned=False)
        try:
            for cpu in cpus[:4]:
                result = search(self.measure_of(log, task, cpu), task.spec, task.phase, cpu, space, seconds)
                if result.is_pinned:
                    break
        except _OutOfTime:
            result = Result(schedule=space[0], remarks=("not tuned: out of time",), is_pinned=False)
        self.result.is_complete &= result.is_pinned
        return result

    def choose_cpus(self, log: TrialLog, seconds: float) -> Sequence[int]:
        """Times decoding of the largest shape with the schedules just chosen."""
        sets = {candidate_name(PLANNED, cpus): cpus for cpus in core_sets(self.granted)}
        spec = max(self.specs, key=lambda spec: spec.code_bytes)
        effort = Effort(7, 101, seconds, spec.cols)
        batch = self.measure(log, "cores", spec.name, spec, 1, list(sets), effort, _tuning(self.result))
        times = {text: trial.median for text, trial in batch.trials.items() if trial.status == "ok"}
        if batch.is_emulated:  # its timings mean nothing, so the choice is the one made without a kcfg
            usual = place(self.result.device, UNTUNED, None).cpus or self.granted
            return usual if candidate_name(PLANNED, usual) in times else ()
        return next(
            (cpus for text, cpus in sets.items() if text in times and times[text] <= _AS_GOOD * min(times.values())), ()
        )

    def tune_panels(self, log: TrialLog, seconds: float) -> PanelResult:
        """Times the median shape that goes to panels, in the layout just chosen."""
        isa, layouts = self.described.isa, {task.spec: x.schedule.layout for task, x in self.result.results.items()}
        specs = [spec for spec, layout in layouts.items() if least_tokens(isa, KernelFormat.of(spec), layout)]
        if not specs or not self.result.cpus:
            return PanelResult()
        spec = sorted(specs, key=lambda spec: spec.code_bytes)[(len(specs) - 1) // 2]
        measure = partial(self.measure, log, f"all/panels.{spec.name}", tuning=_tuning(self.result))
        try:
            return choose_panels(measure, spec, self.result.cpus, runnable_microkernels(self.described), seconds)
        except _OutOfTime:
            self.result.is_complete = False
            return PanelResult()

    def tune_attention(self, log: TrialLog, seconds: float) -> None:
        """Tunes attention on each type of core that will decode."""
        cores = [core for core in self.described.cpu.core_types if set(self.cpus_of(core)) & set(self.result.cpus)]
        spec, default = min(self.specs, key=lambda spec: spec.code_bytes), default_attention(self.described.isa)
        try:
            for core in cores:
                cpu = self.cpus_of(core)[0]
                measure = partial(self.measure, log, f"{core}/attention/cpu{cpu}")
                self.result.attention[core] = choose_attention(measure, spec, cpu, default, seconds / len(cores))
        except _OutOfTime:
            self.result.is_complete = False

    def run(self, log: TrialLog) -> None:
        name = self.result.device.name
        if log.earlier:
            note(f"{name}: resuming after {len(log.earlier)} logged batches of trials")
        with bar(f"Tuning {name}", len(self.tasks) + 3, unit="search") as progress:
            for done, task in enumerate(self.tasks):
                # The rest of each share goes to starting programs and checking candidates.
                share = 0.7 * max(0, self.deadline - time.monotonic()) / (len(self.tasks) + 3 - done)
                self.result.results[task] = self.tune_task(log, task, share)
                progress.update()
            self.result.cpus = self.choose_cpus(log, 0.25 * max(0, self.deadline - time.monotonic()))
            progress.update()
            self.result.panels = self.tune_panels(log, 0.4 * max(0, self.deadline - time.monotonic()))
            progress.update()
            self.tune_attention(log, 0.6 * max(0, self.deadline - time.monotonic()))
            progress.update()


def log_path(output: Path) -> Path:
    return output.with_name(f"{output.name.removesuffix('.ini')}.trials.jsonl")


def tune(
    device: Device,
    shapes: Shapes,
    output: Path,
    trial_log: Path,
    budget: float,
    stop: Event,
    compare_with_ggml: GgmlComparison,
) -> DeviceResult:
    result, described = DeviceResult(device, output), device.description
    code = program_digest([kernels_for(described.isa, ALL_FORMATS)])
    with open_log(trial_log, digest(device.identity, described.model, described.cpu.clusters, code)) as log:
        _Session(result, shapes.specs, budget, stop).run(log)
        if not any(found.is_pinned for found in result.results.values()):
            cause = f"{device.name} took every core away as it was timed, so nothing was tuned or written"
            raise Fault("threads", cause, "Let it cool down, and turn its battery saver off")
        if result.is_complete and result.cpus and not result.is_emulated:
            result.over_ggml = compare_with_ggml(device, result.cpus, _tuning(result), shapes.specs)
        kcfg_of(_tuning(result), Kcfg.of_layouts(shapes.tilings)).write(output)
        if result.is_complete:
            log.finish()
    return result
