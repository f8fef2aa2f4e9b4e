"""Whole models of each stock type, on tmac's kernels and on ggml's: the same file, one thread.

STOCK_LLAMA_BENCH names an unmodified llama-bench for the peer. Without it, the peer is tmac's with the kernels off.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tmac_py.bench.settings import bench_settings
from tmac_py.bench.synthetic import preset_model
from tmac_py.bench.whole_model import time_model
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.host import host_isa
from tmac_py.convert.options import PackOptions
from tmac_py.llama_build.programs import build_program
from tmac_py.model.presets import Preset
from tmac_py.values.block_types import GGML_TYPES
from tmac_py.values.kernel import KernelFormat

MODELS = [("llama-3.2-1b", kind) for kind in GGML_TYPES]
MODELS += [("granite-3.1-1b-moe", "Q2_0"), ("qwen3.5-2b-ternary", "Q2_0")]
PROMPT_TOKENS, CONTEXT = 128, 256  # llama.cpp rounds its context up


def peak_bytes(model, program=None):
    program = program or build_program("llama-bench", kernels_for(host_isa(), map(KernelFormat.of, model.specs)))
    command = [program, "-m", model.path, "-t", "1", "-r", "1", "-p", str(PROMPT_TOKENS), "-n", "16", "--no-warmup"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:  # the kernel's own count for a child starts from this process's size
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = int(status.split()[0]) if status else peak
    assert process.returncode == 0
    return 1024 * peak


@pytest.mark.parametrize(("preset", "kind"), MODELS)
def test_no_slower_than_ggml(preset, kind):
    model, peer = preset_model(Preset(preset, kind), PackOptions()), os.environ.get("STOCK_LLAMA_BENCH")
    rows = time_model(
        bench_settings("host", None, None, 1, 3), model, None, [1, PROMPT_TOKENS], None, peer and Path(peer)
    )
    cache_bytes = model.memory_bytes(CONTEXT) - model.memory_bytes(0)
    speeds = [f"{x.tokens_per_second:.1f} / {x.baseline_tokens_per_second:.1f} = {x.speedup:.2f}" for x in rows]
    size, programs = model.container.size, [None, peer] if peer else [None]
    memory = " / ".join(f"{(peak_bytes(model, program) - cache_bytes) / size:.2f}" for program in programs)
    print(f"\n{preset} {kind}, {size >> 20} MiB: decode {speeds[0]}, prefill {speeds[1]}, memory {memory}")
    assert min(row.speedup for row in rows) >= 1
