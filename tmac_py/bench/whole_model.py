"""Times a whole model in llama-bench, in turns with the same model in a peer's type."""

import json
from collections.abc import Sequence

from tmac_py.bench.baselines import ggml_type
from tmac_py.bench.results import Row, Samples, make_row
from tmac_py.bench.setting import Setting
from tmac_py.bench.synthetic import peer_model
from tmac_py.errors import InputError
from tmac_py.intn.model_file import ModelFile
from tmac_py.intn.tuned import tuned_kernels
from tmac_py.llama.build import build_llama
from tmac_py.llama.evidence import confirm_kernels
from tmac_py.progress import bar

_DECODED_TOKENS = 16


def time_model(setting: Setting, model: ModelFile, token_counts: Sequence[int], baseline: str) -> list[Row]:
    """One token is decoding, and more are a prompt."""
    isa, threads, rounds = setting.device.description.isa, len(setting.cpus), setting.round_count(3)
    files = [build_llama(isa, tuned_kernels(setting.kcfg, isa)) / "llama-bench", model.path]
    program, ours, theirs = setting.device.push([*files, peer_model(model, ggml_type(baseline))])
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
            outcome = setting.run(arguments, "llama-bench", with_kcfg=path == ours)
            if path == ours:
                confirm_kernels(outcome.log, len(model.layouts))
            for test in json.loads(outcome.text)[1:]:
                found = samples.setdefault((path, test["n_prompt"] or 1), Samples(sizes[path]))
                found.nanoseconds.append(test["avg_ns"] / (test["n_gen"] or 1))
            progress.update()
    specs = [layout.spec for layout in model.layouts.values()]
    return [
        make_row(specs, n, threads, baseline, samples[ours, n], samples[theirs, n], None, setting.is_emulated)
        for n in token_counts
    ]
