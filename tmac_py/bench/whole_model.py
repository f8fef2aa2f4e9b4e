"""Times a whole model in llama-bench, in turns with the same model in a peer's type."""

import json
from collections.abc import Sequence

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.bench.baselines import ggml_type
from tmac_py.bench.conditions import MAX_SECONDS, Conditions
from tmac_py.bench.results import Row, Samples, make_row
from tmac_py.bench.synthetic import peer_model
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.devices.base import Command
from tmac_py.devices.process import Outcome
from tmac_py.devices.tuning import holding_tuning
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama.build import build_program
from tmac_py.llama.evidence import confirm_kernels
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.tuning import UNTUNED, Tuning

_DECODED_TOKENS = 16


def _run(conditions: Conditions, arguments: Sequence[object], tuning: Tuning, tilings: Kcfg | None) -> Outcome:
    with holding_tuning(conditions.device, tuning, tilings) as environment:
        outcome = conditions.device.run(Command(list(map(str, arguments)), MAX_SECONDS, environment, conditions.cpus))
    if outcome.status != 0:
        raise diagnose(outcome, "llama-bench")
    return outcome


def time_model(
    conditions: Conditions, model: ModelFile, tilings: Kcfg | None, token_counts: Sequence[int], baseline: str
) -> list[Row]:
    """One token is decoding, and more are a prompt."""
    isa, threads, rounds = conditions.device.description.isa, len(conditions.cpus), conditions.round_count(3)
    kernels = kernels_for(isa, map(KernelFormat.of, model.specs), conditions.tuning)
    files = [build_program("llama-bench", kernels), model.path]
    program, ours, theirs = conditions.device.push([*files, peer_model(model, ggml_type(baseline))])
    # A first prompt of one token brings the weights in. llama-bench's own warm-up would run each prompt twice.
    prompts = ",".join(map(str, sorted({1, *token_counts})))
    tests = ["--no-warmup", "-p", prompts, "-n", _DECODED_TOKENS * (1 in token_counts)]
    if "," in ours:
        raise InputError(f"llama-bench would split the path {ours} at its comma", "Rename the file or its folder")
    sizes = {ours: model.streamed_bytes(), theirs: model.streamed_bytes(ggml_type(baseline))}
    samples: dict[tuple[str, int], Samples] = {}
    with bar("llama-bench", 2 * rounds, unit="run") as progress:
        for path in [ours, theirs] * rounds:
            arguments = [program, "-m", path, "-t", threads, "-r", 1, "-o", "json", *tests]
            if path == ours:
                confirm_kernels((outcome := _run(conditions, arguments, conditions.tuning, tilings)).log, model)
            else:
                outcome = _run(conditions, arguments, UNTUNED, None)
            for test in json.loads(outcome.text)[1:]:
                found = samples.setdefault((path, test["n_prompt"] or 1), Samples(sizes[path]))
                found.nanoseconds.append(test["avg_ns"] / (test["n_gen"] or 1))
            progress.update()
    specs = list(model.matrices.values())
    rows = [
        make_row(specs, n, threads, baseline, samples[ours, n], samples[theirs, n], None, conditions.is_emulated)
        for n in token_counts
    ]
    return conditions.noted_in(rows)
