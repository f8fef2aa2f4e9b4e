"""node-llama-cpp's stock libraries with the plug-in and without, beside tmac's own build, on a Q2_0 model."""

import json
import re
import statistics
import subprocess
from pathlib import Path

import pytest

from tests.support.hosts import node_modules, run_node, with_vocabulary
from tests.support.programs import llama_programs
from tmac_py.bench.synthetic import preset_model
from tmac_py.convert.options import PackOptions
from tmac_py.integration.plugin import build_plugin
from tmac_py.llama_build.source import llama_source
from tmac_py.model.presets import Preset

PROMPT, GENERATED, ROUNDS = 128, 32, 3


def own_build(path, threads):
    command = [
        llama_programs() / "llama-bench",
        "-m",
        path,
        "-t",
        threads,
        "-r",
        1,
        "-p",
        PROMPT,
        "-n",
        GENERATED,
        "-o",
        "json",
    ]
    prefill, decode = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)
    return {"decode": decode["avg_ts"], "prefill": prefill["avg_ts"]}


@pytest.mark.parametrize("threads", [1, 2])
def test_speed(threads, tmp_path):
    path = with_vocabulary(preset_model(Preset("llama-3.2-1b", "Q2_0"), PackOptions()), tmp_path / "model.gguf")
    plugin = build_plugin()
    request = {"model": path, "threads": threads, "prompt": PROMPT, "generated": GENERATED}
    huge_pages = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    rounds = []
    for _ in range(ROUNDS):
        ours, log = run_node(request, {"GGML_BACKEND_PATH": plugin})
        assert "lookup-table kernels ran" in log
        theirs = [run_node(request | {"mmap": False, "flash": flash}, huge_pages)[0] for flash in (True, False)]
        rounds.append((ours, {phase: max(x[phase] for x in theirs) for phase in ours}, own_build(path, threads)))
    for phase in ("decode", "prefill"):
        rates = [statistics.median(own[side][phase] for own in rounds) for side in range(3)]
        ratios = [statistics.median(own[0][phase] / own[side][phase] for own in rounds) for side in (1, 2)]
        print(f"\n{threads} threads, {phase}: {rates[0]:.1f} tokens/s with the plug-in, {rates[1]:.1f} without", end="")
        print(f" ({ratios[0]:.2f}x), {rates[2]:.1f} in tmac's build ({ratios[1]:.2f}x)")


@pytest.mark.parametrize("threads", [1, 2])
def test_inside_llama_decode(threads, tmp_path):
    """Without node's sampling and its return to JavaScript."""
    path = with_vocabulary(preset_model(Preset("llama-3.2-1b", "Q2_0"), PackOptions()), tmp_path / "model.gguf")
    includes = [f"-I{llama_source() / folder}" for folder in ("include", "ggml/include")]
    source, timer = Path(__file__).with_name("decode_timer.c"), tmp_path / "timer.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-w", *includes, source, "-o", timer], check=True)
    environment = {"GGML_BACKEND_PATH": build_plugin(), "LD_PRELOAD": timer}
    environment["LIBLLAMA"] = next(node_modules().glob("@node-llama-cpp/linux-*/bins/*/libllama.*so"))
    ratios = []
    for _ in range(11):
        _, log = run_node({"model": path, "threads": threads, "prompt": 2, "generated": GENERATED}, environment)
        seconds = statistics.mean(map(float, re.findall(r"llama_decode: (\S+)", log)[-GENERATED:]))
        ratios.append(1 / seconds / own_build(path, threads)["decode"])
    print(f"\n{threads} threads: {statistics.median(ratios):.2f} of tmac's build", sorted(round(x, 2) for x in ratios))
