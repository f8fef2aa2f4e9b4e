"""Packing and loading a checkpoint of Llama-2-7B's size, with random weights. It needs 5 GB of disk."""

import re
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from benchmarks.large_checkpoint import BLOCKS, WIDTH, write_checkpoint
from tests.support import tmac_command
from tests.support.programs import llama_programs

CONTEXT = 256


def family(pid):
    children = [int(x) for task in Path(f"/proc/{pid}/task").iterdir() for x in (task / "children").read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def peak_of(command, field):
    """The most bytes that /proc showed in this field for the process and its children together."""
    peak = 0
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):
                texts = "".join(Path(f"/proc/{pid}/status").read_text() for pid in family(process.pid))
                peak = max(peak, sum(int(kb) << 10 for kb in re.findall(rf"{field}:\s*(\d+)", texts)))
            time.sleep(0.01)
    assert process.returncode == 0
    return peak


@pytest.fixture
def folder(tmp_path):
    write_checkpoint(tmp_path / "checkpoint")
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_pack_load_and_run(benchmark, record, folder):
    model, cli = folder / "model.gguf", llama_programs() / "llama-cli"
    pack, start = tmac_command("pack", folder / "checkpoint", "-o", model), time.perf_counter()
    unchecked_private, unchecked_seconds = peak_of([*pack, "--no-check"], "RssAnon"), time.perf_counter() - start
    private = benchmark.pedantic(peak_of, (pack, "RssAnon"))
    run, seconds = (
        [cli, "-m", model, "-c", str(CONTEXT), "-p", "a", "-st", "--chat-template", "{{ messages[0].content }}"],
        [],
    )
    resident = peak_of([*run, "-n", "16"], "VmHWM")
    for _ in range(5):
        start = time.perf_counter()
        log = subprocess.run([*run, "-n", "1", "--no-warmup"], capture_output=True, text=True, errors="replace")
        rate = float(re.search(r"Prompt: ([\d.]+)", log.stdout)[1])
        assert "224 of 224" in log.stderr and rate > 0
        seconds.append(time.perf_counter() - start)
    kv_cache = 2 * 2 * BLOCKS * WIDTH * CONTEXT
    record(
        {
            "pack, s": round(benchmark.stats["median"]),
            "pack, private GB": round(private / 1e9, 2),
            "pack --no-check, s": round(unchecked_seconds),
            "pack --no-check, private GB": round(unchecked_private / 1e9, 2),
            "file, GB": round(model.stat().st_size / 1e9, 2),
            "peak resident less KV, over file": round((resident - kv_cache) / model.stat().st_size, 2),
            "start to first token, s": round(float(np.median(seconds)), 1),
        }
    )
