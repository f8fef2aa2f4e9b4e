"""Times whole models in llama-bench, interleaved with each other or with stock llama.cpp."""

import json
import statistics
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.bench.baselines import ggml_type, own_type
from tmac_py.bench.peer_builds import HUGE_PAGES, stock_program
from tmac_py.bench.products import push_program, time_peak, time_reading
from tmac_py.bench.results import Row, Samples, make_row
from tmac_py.bench.settings import MAX_SECONDS, BenchSettings
from tmac_py.bench.synthetic import peer_model
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.devices.base import Command, Device
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.devices.process import Outcome
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.kernel_choice import preferred_matrices
from tmac_py.llama_run.run_record import ASK_FOR_RECORD, confirm_kernels, events
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.tuning import ALL_ON_GGML, Tuning

USUAL_ROUNDS = 5
"""Of `token_rates`."""
_DECODED_TOKENS = 16
# Read into memory, the weights get huge pages as ours do. Each kind of attention wins somewhere.
_PEERS_FLAGS = ("-lm", "none", "-fa", "on,off")
_REPACK = "--repack"  # ggml's tiled kernels for K types prefill faster than its repacked ones, and decode slower
_PEAK_TOKENS = 64  # any would do, if their product takes many nanoseconds
_LEAST_SHARE = 0.01  # of the time, for an operation to be named


def push_model(device: Device, model: ModelFile) -> str:
    """The path by which llama-bench finds it there."""
    if "," in (path := device.push(model.files)[0]):
        raise InputError(f"llama-bench would split the path {path} at its comma", "Rename the file or its folder")
    return path


@dataclass(frozen=True, slots=True, kw_only=True)
class _Benchmark:
    program: Path
    model: ModelFile
    tuning: Tuning
    tilings: Kcfg | None = None
    flags: Sequence[str] = ()
    environment: dict[str, str] = field(default_factory=dict)
    nanoseconds: dict[tuple[int, object], list[float]] = field(default_factory=lambda: defaultdict(list))
    """By the tokens, and by the kind of attention and whether ggml repacks."""
    microseconds: dict[tuple[int, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    """By the tokens of a batch and the kind of operation."""

    def run_once(self, conditions: BenchSettings, token_counts: Sequence[int]) -> Outcome:
        (program,), path = conditions.device.push([self.program]), push_model(conditions.device, self.model)
        # A first prompt of one token brings the weights in. llama-bench's own warm-up would run each prompt twice.
        prompts = ",".join(map(str, sorted({1, *token_counts})))
        tests = ["--no-warmup", "-p", prompts, "-n", _DECODED_TOKENS * (1 in token_counts), "-d", conditions.depth]
        arguments = [program, "-m", path, "-t", len(conditions.cpus), "-r", 1, "-o", "json", *tests, *self.flags]
        with holding_tuning(conditions.device, self.tuning, self.tilings) as environment:
            command = Command(
                list(map(str, arguments)), MAX_SECONDS, environment | self.environment | ASK_FOR_RECORD, conditions.cpus
            )
            if (outcome := conditions.device.run(command)).status != 0:
                raise diagnose(outcome, "llama-bench")
        for test in (test for test in json.loads(outcome.text) if test["n_prompt"] != 1):
            way = test["flash_attn"], test.get("repack")
            self.nanoseconds[test["n_prompt"] or 1, way].append(test["avg_ns"] / (test["n_gen"] or 1))
        for event in events(outcome, "profile"):
            self.microseconds[event["tokens"], event["operation"]].append(round(event["nanoseconds"] / 1000, 1))
        return outcome

    def profile(self, tokens: int) -> dict[str, float] | None:
        """None for a prompt that llama.cpp splits into batches."""
        times = {kind: statistics.median(own) for (count, kind), own in self.microseconds.items() if count == tokens}
        total = sum(times.values())
        named = {x: times[x] for x in sorted(times, key=lambda x: -times[x]) if times[x] >= _LEAST_SHARE * total}
        return named | {"the rest": total - sum(named.values())} if times else None

    def best(self, tokens: int, depth: int) -> Samples:
        ways = [times for (count, _), times in self.nanoseconds.items() if count == tokens]
        cache_bytes = self.model.memory_bytes(depth) - self.model.memory_bytes(0)
        weight_bytes = self.model.streamed_bytes(is_repacked=self.tuning != ALL_ON_GGML)
        return Samples(weight_bytes + cache_bytes, min(ways, key=statistics.median))


def _our_program(conditions: BenchSettings, models: Sequence[ModelFile]) -> Path:
    formats = (KernelFormat.of(spec) for model in models for spec in model.specs)
    return build_program("llama-bench", kernels_for(conditions.device.description.isa, formats, conditions.tuning))


def _stock_benchmark(conditions: BenchSettings, model: ModelFile, program: Path | None) -> _Benchmark:
    program = program or stock_program("llama-bench", conditions.device)
    usage = conditions.device.run(Command([*conditions.device.push([program]), "--help"], MAX_SECONDS))
    if not (has_the_flag := _REPACK in usage.text):
        warnings.warn(f"{program} has no {_REPACK}, so it is timed only with repacking.", stacklevel=2)
    flags = [*_PEERS_FLAGS, *[_REPACK, "1,0"] * has_the_flag]
    return _Benchmark(program=program, model=model, tuning=ALL_ON_GGML, flags=flags, environment=HUGE_PAGES)


def token_rates(
    conditions: BenchSettings, models: Sequence[ModelFile], token_counts: Sequence[int]
) -> list[dict[int, float]]:
    """Each model's tokens a second in tmac's llama.cpp, by the tokens of a batch. The runs are interleaved, so that a
    device that grows warm or busy slows them alike."""
    described, tuning = conditions.device.description, conditions.tuning
    program = _our_program(conditions, models)
    benchmarks = [_Benchmark(program=program, model=x, tuning=tuning, tilings=x.unrecorded_tilings) for x in models]
    runs = benchmarks * conditions.round_count(USUAL_ROUNDS)
    with bar("llama-bench", len(runs), unit="run") as progress:
        for benchmark in runs:
            outcome = benchmark.run_once(conditions, token_counts)
            confirm_kernels(outcome, benchmark.model, bool(preferred_matrices(benchmark.model, described, tuning)))
            progress.update()
    return [{n: 1e9 * n / benchmark.best(n, conditions.depth).median for n in token_counts} for benchmark in benchmarks]


def time_model(
    conditions: BenchSettings,
    model: ModelFile,
    tilings: Kcfg | None,
    token_counts: Sequence[int],
    baseline: str | None,
    peer_program: Path | None = None,
) -> list[Row]:
    """One token is decoding, and more are a prompt. Without a baseline, the peer runs the same stock file."""
    described, rounds = conditions.device.description, conditions.round_count(3)
    program, profiled = _our_program(conditions, [model]), {"TMAC_PROFILE": "1"}
    ours = _Benchmark(program=program, model=model, tuning=conditions.tuning, tilings=tilings, environment=profiled)
    theirs = _stock_benchmark(conditions, peer_model(model, ggml_type(baseline)) if baseline else model, peer_program)
    is_expected = bool(preferred_matrices(model, described, conditions.tuning))
    specs, threads, depth = [x.spec for x in model.products], len(conditions.cpus), conditions.depth
    reader, readings, peaks = push_program(conditions, specs[:1]), [], []
    with bar("llama-bench", rounds, unit="round") as progress:
        for _ in range(rounds):
            confirm_kernels(ours.run_once(conditions, token_counts), model, is_expected)
            readings.append(time_reading(conditions, reader, specs[0]))
            if max(token_counts) > 1:
                peaks.append(time_peak(conditions, reader, specs[0], _PEAK_TOKENS))
            theirs.run_once(conditions, token_counts)
            progress.update()
    name = baseline or statistics.mode(name for spec in specs for name in own_type(spec))
    read = Samples(readings[0].nbytes, [reading.median for reading in readings])

    def row_of(tokens: int) -> Row:
        samples = ours.best(tokens, depth), theirs.best(tokens, depth)
        limits = 2 * model.multiplications(tokens), peaks if tokens > 1 else ()
        row = make_row(model.products, tokens, threads, name, *samples, read, conditions.is_emulated, *limits)
        # The batches that fill the context could be taken for a prompt's.
        return replace(row, depth=depth, profile_us=ours.profile(tokens) if tokens == 1 or not depth else None)

    return conditions.annotated([row_of(tokens) for tokens in token_counts])
