"""Times one shape beside ggml's kernels, plain reading and the int8 peak, with `tmac-bench`."""

import statistics
from collections.abc import Mapping, Sequence

from tmac_py.base.errors import Fault, ToolError
from tmac_py.bench.baselines import ggml_type
from tmac_py.bench.peer_builds import bench_program
from tmac_py.bench.results import Row, Samples, make_row
from tmac_py.bench.settings import MAX_SECONDS, BenchSettings
from tmac_py.codegen.families import checked_kernel
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.timing.harness import PLANNED, Effort, Rounds, Workload, candidate_name, run_rounds
from tmac_py.values.cpu import format_cpus
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import LayerShape
from tmac_py.values.specs import WeightSpec

_WAYS_OF_READING = [f"read:{way}" for way in range(5)]
_PEAK = {"peak": ["peak:"]}


def push_program(settings: BenchSettings, specs: Sequence[WeightSpec]) -> str:
    isa, formats, tuning = settings.device.description.isa, set(map(KernelFormat.of, specs)), settings.tuning
    kernels = kernels_for(isa, formats, tuning)
    if schedule := settings.schedule:
        kernels = kernels.with_kernels(checked_kernel(isa, x, schedule, tuning.table_bits) for x in formats)
    return settings.device.push([bench_program(settings.device, kernels)])[0]


def _check(rounds: Rounds, settings: BenchSettings) -> None:
    for text, trial in rounds.trials.items():
        if trial.status == "unpinned":
            cause = f"{settings.device.name} keeps taking away some of cores {format_cpus(settings.cpus)}"
            raise Fault("threads", cause, "Let it cool down, and turn its battery saver off")
        if trial.is_faulty:
            option = "--baseline" if text.startswith("ggml") else "--schedule"
            raise ToolError(f"The product is {trial.status} on this CPU ({text})", f"Choose another {option}")


def _fastest(
    settings: BenchSettings, program: str, spec: WeightSpec, tokens: int, ways: Mapping[str, Sequence[str]], count: int
) -> tuple[dict[str, Samples], bool]:
    """The samples of the fastest of each name's `ways`, and whether the device turned out to be emulated."""
    candidates = {name: [candidate_name(way, settings.cpus) for way in own] for name, own in ways.items()}
    work = Workload(
        spec=spec,
        tokens=tokens,
        cold_bytes=settings.cold_bytes(tokens) if "tmac" in ways else 0,
        read_bytes=settings.cold_bytes(1),
        tuning=settings.tuning,
    )
    all_candidates = [text for own in candidates.values() for text in own]
    effort = Effort(count, count, checked_cols=spec.cols, grace_seconds=MAX_SECONDS)
    rounds = run_rounds(settings.device, program, work, all_candidates, effort)
    _check(rounds, settings)
    fastest = {name: min(own, key=lambda text: rounds.trials[text].median) for name, own in candidates.items()}
    best = {name: Samples(rounds.bytes[text], list(rounds.trials[text].nanoseconds)) for name, text in fastest.items()}
    return best, rounds.is_emulated


def time_reading(settings: BenchSettings, program: str, spec: WeightSpec) -> Samples:
    """`spec` is any that the program has kernels for."""
    return _fastest(settings, program, spec, 1, {"read": _WAYS_OF_READING}, 5)[0]["read"]


def _peaks(times: Samples, spec: WeightSpec, tokens: int) -> list[float]:
    """Converts the times that the product would take at the int8 peak to GOP/s."""
    return [2 * tokens * spec.rows * spec.cols / nanoseconds for nanoseconds in times.nanoseconds]


def time_peak(settings: BenchSettings, program: str, spec: WeightSpec, tokens: int) -> float:
    """In GOP/s. `spec` is any that the program has kernels for."""
    return statistics.median(_peaks(_fastest(settings, program, spec, tokens, _PEAK, 9)[0]["peak"], spec, tokens))


def time_shape(
    settings: BenchSettings,
    program: str,
    spec: WeightSpec,
    tokens: int,
    baselines: Sequence[str],
    with_limits: bool = True,
    width: int | None = None,
) -> list[Row]:
    """A row for each baseline. Where there are several ways to do the same work, the fastest counts. `width` is the
    layer's own, where the kernels have more columns for it."""
    layer = LayerShape(spec, width or spec.cols)
    ways = {"read": _WAYS_OF_READING} if with_limits else {}
    ways |= _PEAK if with_limits and tokens > 1 else {}
    ways["tmac"] = [str(settings.schedule or PLANNED)]
    ways |= {
        name: [f"ggml:{ggml_type(name)}:{is_repacked}:{layer.width}" for is_repacked in (0, 1)] for name in baselines
    }
    count, threads = settings.round_count(31 if tokens == 1 else 9), len(settings.cpus)
    best, is_emulated = _fastest(settings, program, spec, tokens, ways, count)
    ours, read, peaks = best["tmac"], best.get("read"), _peaks(best["peak"], spec, tokens) if "peak" in best else ()
    return settings.annotated(
        [make_row([layer], tokens, threads, x, ours, best[x], read, is_emulated, peaks=peaks) for x in baselines]
    )
