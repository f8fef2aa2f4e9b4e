"""Regressions of the kernels, on Llama-2-7B's shapes with the table build included, as our time over the peer's."""

import math

import pytest

from tmac_py.bench.baselines import baselines_for
from tmac_py.bench.products import push_program, time_shape
from tmac_py.bench.regression import record_ratio
from tmac_py.bench.settings import BenchSettings
from tmac_py.devices.local import Host
from tmac_py.model.presets import Preset
from tmac_py.values.layout import LayerShape


@pytest.mark.parametrize(("bits", "tokens"), [(1, 1), (2, 1), (3, 1), (4, 1), (2, 32), (4, 32)])
def test_time_over_the_peers(benchmark, record, bits, tokens):
    host, specs, rows = Host(), Preset("llama-2-7b-2bit").specs(bits), []
    settings = BenchSettings(device=host, cpus=host.description.cpu.cpus[-1:], rounds=7)
    program = push_program(settings, specs)

    def one_round():
        baselines = baselines_for([LayerShape(spec, spec.cols) for spec in specs], ())
        own = [row for spec in specs for row in time_shape(settings, program, spec, tokens, baselines)]
        rows.extend(own)
        return math.prod(row.speedup for row in own) ** (-1 / len(own))

    record_ratio(benchmark, one_round, rounds=3)
    record({"bits": bits, "tokens": tokens, "peer": rows[0].baseline, "speedup": 1 / benchmark.stats["median"]})
