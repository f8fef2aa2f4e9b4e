"""A 2-bit model of Llama-2-7B's shapes, with its repacked weights in memory and in a file. It needs 7 GB of disk."""

import ctypes
import json
import os
import statistics
import subprocess
import time

from benchmarks.large_checkpoint import BLOCKS, WIDTH, write_checkpoint
from benchmarks.test_large_model import CONTEXT, peak_of
from tests.support import tmac
from tests.support.programs import llama_programs

ROUNDS = 9
PR_SET_THP_DISABLE = 41


def compare(model, programs):
    chat = [programs / "llama-cli", "-m", model, "-c", str(CONTEXT), "-p", "a", "-st", "--no-warmup"]
    chat += ["--chat-template", "{{ messages[0].content }}"]
    bench = [programs / "llama-bench", "-m", model, "-p", "0", "-n", "16", "-r", "1", "-o", "json"]

    def run(setting, command):
        start, environment = time.perf_counter(), {**os.environ, "TMAC_WEIGHT_CACHE": setting}
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=True)
        assert ("mapped from" in result.stderr) == (setting == "beside")
        return time.perf_counter() - start, result.stdout

    print(f"The first run, which writes the file: {run('beside', [*chat, '-n', '1'])[0]:.2f} s")
    seconds, rates = {"off": [], "beside": []}, {"off": [], "beside": []}
    for _ in range(ROUNDS):
        for setting in seconds:
            seconds[setting].append(run(setting, [*chat, "-n", "1"])[0])
            rates[setting].append(json.loads(run(setting, bench)[1])[0]["avg_ts"])
    ratios = sorted(mapped / plain for plain, mapped in zip(*rates.values(), strict=True))
    print(f"Decoding, file over memory: {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    for setting in seconds:
        anonymous = peak_of(["env", f"TMAC_WEIGHT_CACHE={setting}", *chat, "-n", "16"], "RssAnon")
        share = (anonymous - 2 * 2 * BLOCKS * WIDTH * CONTEXT) / model.stat().st_size
        print(f"{setting}: first token after {statistics.median(seconds[setting]):.2f} s,", end=" ")
        print(f"{statistics.median(rates[setting]):.2f} tokens/s, anonymous less KV {share:.1%} of the file")


def test_memory_against_a_mapped_file(tmp_path):
    write_checkpoint(tmp_path / "checkpoint")
    tmac("pack", tmp_path / "checkpoint", "-o", tmp_path / "model.gguf", "--no-check")
    time.sleep(3)  # until the model's times count as settled
    for has_huge_pages in (True, False):  # the second is as on most phones
        ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, int(not has_huge_pages), 0, 0, 0)
        print(f"\n{'With' if has_huge_pages else 'Without'} huge pages")
        compare(tmp_path / "model.gguf", llama_programs())
        (tmp_path / "model.gguf.repacked").unlink()
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)
