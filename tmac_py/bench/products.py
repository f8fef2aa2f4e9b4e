"""Times one shape beside ggml's kernels and beside plain reading, with `tmac-bench`."""

from collections.abc import Sequence

from tmac_py.base.errors import Fault, ToolError
from tmac_py.bench.baselines import ggml_type
from tmac_py.bench.conditions import MAX_SECONDS, Conditions
from tmac_py.bench.program import bench_program
from tmac_py.bench.results import Row, Samples, make_row
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.timing.harness import PLANNED, Effort, Rounds, Workload, contender, run_rounds
from tmac_py.values.cpu import format_cpus
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.specs import WeightSpec

_WAYS_OF_READING = 4


def push_program(conditions: Conditions, specs: Sequence[WeightSpec]) -> str:
    kernels = kernels_for(conditions.device.description.isa, map(KernelFormat.of, specs), conditions.tuning)
    return conditions.device.push([bench_program(conditions.device, kernels)])[0]


def _check(rounds: Rounds, conditions: Conditions) -> None:
    for text, trial in rounds.trials.items():
        if trial.status == "unpinned":
            cause = f"{conditions.device.name} keeps taking away some of cores {format_cpus(conditions.cpus)}"
            raise Fault("threads", cause, "Let it cool down, and turn its battery saver off")
        if trial.status in ("wrong", "crashed"):
            raise ToolError(f"ggml's product is {trial.status} on this CPU ({text})", "Choose another --baseline")


def time_shape(
    conditions: Conditions,
    program: str,
    spec: WeightSpec,
    tokens: int,
    baselines: Sequence[str],
    with_reading: bool = True,
) -> list[Row]:
    """A row for each baseline. Where there are several ways to do the same work, the fastest counts."""
    ways = {"read": [f"read:{way}" for way in range(_WAYS_OF_READING)]} if with_reading else {}
    ways["tmac"] = [PLANNED]
    ways |= {name: [f"ggml:{ggml_type(name)}:{is_repacked}" for is_repacked in (0, 1)] for name in baselines}
    contenders = {name: [contender(way, conditions.cpus) for way in own] for name, own in ways.items()}
    work = Workload(
        spec=spec,
        tokens=tokens,
        cold_bytes=conditions.cold_bytes(tokens),
        read_bytes=conditions.cold_bytes(1),
        tuning=conditions.tuning,
    )
    count = conditions.round_count(31 if tokens == 1 else 9)
    everyone = [text for own in contenders.values() for text in own]
    rounds = run_rounds(conditions.device, program, work, everyone, Effort(count, count, patience=MAX_SECONDS))
    _check(rounds, conditions)
    fastest = {name: min(own, key=lambda text: rounds.trials[text].median) for name, own in contenders.items()}
    best = {name: Samples(rounds.bytes[text], list(rounds.trials[text].nanoseconds)) for name, text in fastest.items()}
    rows = [
        make_row(
            [spec], tokens, len(conditions.cpus), name, best["tmac"], best[name], best.get("read"), rounds.is_emulated
        )
        for name in baselines
    ]
    return conditions.noted_in(rows)
