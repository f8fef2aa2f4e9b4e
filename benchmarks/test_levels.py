"""Decoding with levels against evenly spaced codes of the same width and groups, on Llama-2-7B's shapes.

pytest benchmarks/test_levels.py
"""

import statistics
from dataclasses import replace

import pytest

from tmac_py.bench.settings import BenchSettings
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.programs import kernels_program
from tmac_py.devices.local import Host
from tmac_py.model.presets import Preset
from tmac_py.timing.harness import PLANNED, Effort, Workload, candidate_name, run_rounds
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.scale_format import Levels

REPEATS, ROUNDS = 9, 25
CASES = {
    "NF4": (4, 64, Levels.OF_MATRIX),
    "3 bits": (3, 64, Levels.OF_MATRIX),
    "four levels a row": (2, 128, Levels.OF_ROWS),
    "four levels a row, groups of 64": (2, 64, Levels.OF_ROWS),
    "four levels a row, one scale": (2, None, Levels.OF_ROWS),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_decoding_time_over_even_levels(benchmark, record, name, threads):
    host, (bits, group_size, levels) = Host(), CASES[name]
    settings = BenchSettings(device=host, cpus=host.description.cpu.cpus[-threads:])
    even = [replace(x, group_size=group_size or x.cols, zeros=False) for x in Preset("llama-2-7b-2bit").specs(bits)]
    sides = {"even": even, "levels": [replace(spec, levels=levels) for spec in even]}
    formats = [KernelFormat.of(spec) for specs in sides.values() for spec in specs]
    (program,) = host.push([kernels_program(kernels_for(host.description.isa, formats))])
    times, ours = {side: [] for side in sides}, candidate_name(PLANNED, settings.cpus)

    def microseconds(spec):
        work = Workload(spec=spec, tokens=1, cold_bytes=settings.cold_bytes(1), sample_seconds=0.002)
        return run_rounds(host, program, work, [ours], Effort(ROUNDS, ROUNDS)).trials[ours].median / 1e3

    def time_both():
        """Back and forth, so that a drift favours neither."""
        order = list(sides)[:: -1 if len(times["even"]) % 2 else 1]
        by_shape = [{side: microseconds(sides[side][shape]) for side in order} for shape in range(len(even))]
        for side, own in times.items():
            own.append(sum(shape[side] for shape in by_shape))

    benchmark.pedantic(time_both, rounds=REPEATS)
    ratios = [a / b for a, b in zip(times["levels"], times["even"], strict=True)]
    medians = {f"{side} µs": round(statistics.median(own)) for side, own in times.items()}
    spread = {"ratio": round(statistics.median(ratios), 3), "from": round(min(ratios), 2), "to": round(max(ratios), 2)}
    record({"weights": name, "threads": len(settings.cpus), **medians, **spread})
