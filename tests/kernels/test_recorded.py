"""The kernels against what they gave at release 673d861, and a few of them as text."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.programs import multiply_on
from tmac_py import QuantizedWeight, research
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.native.library import tensor_fields
from tmac_py.native.matmul import padded_int_n
from tmac_py.native.programs import kernels_program
from tmac_py.values.kernel import INT_N_FORMATS
from tmac_py.values.specs import Factors
from tmac_py.values.tuning import Tuning
from tmac_py.values.variants import CodeLayout

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "outputs-673d861.json").read_text())
"""The hash of y, by format, family and table bits. Instruction sets agree, but where AVX2 biases its codes."""
LISTINGS = {
    "avx2-decode.s": {"isa": "avx2", "schedule": "pairs.r32.t1.u1", "bits": 2, "group_size": 64},
    "neon-dotprod-decode.s": {"isa": "neon-dotprod", "schedule": "dot.r8.t1.u1", "bits": 2, "group_size": 64},
    "neon-i8mm-prefill.s": {"isa": "neon-i8mm", "schedule": "direct-mmla.r8.t2.u1", "bits": 2, "group_size": 32},
    "neon-decode.tvm": {"language": "tvm", "isa": "neon", "schedule": "pairs.r8.t1.u1", "bits": 1, "group_size": 32},
}


def operands(format):
    """From NumPy's legacy generator, whose streams never change."""
    rng = np.random.RandomState(format.bits)
    groups = (296, 1 if format.factors is Factors.NONE else 384 // format.group_cols)
    codes, scales = rng.randint(0, 2**format.bits, (296, 384)), rng.randint(1, 1000, groups) / 2**15
    zero_points = rng.randint(0, 2**format.bits, groups)
    x = rng.randint(-(2**15), 2**15, (13, 384)) * 2.0 ** rng.randint(-18, -12, (13, 384))
    return QuantizedWeight(codes, scales, None if format.factors is Factors.SCALES else zero_points, format.bits), x


def differing_kernels(device, kernels):
    program, differing = kernels_program(kernels), []
    for format, table_bits in {(kernel.format, kernel.table_bits) for kernel in kernels.kernels}:
        own = [kernel for kernel in kernels.kernels if (kernel.format, kernel.table_bits) == (format, table_bits)]
        own = [kernel for kernel in own if kernel.schedule.layout is CodeLayout.PLANES]  # that release had no other
        weight, x = operands(format)
        layout, int_n = padded_int_n(weight)
        schedules, tuning = [kernel.schedule for kernel in own], Tuning(table_bits=table_bits)
        _, results = multiply_on(device, program, tensor_fields(layout), int_n, x, schedules, tuning=tuning)
        for kernel, y in zip(own, results, strict=True):
            key = f"{format} {kernel.schedule.family} {table_bits}"
            recorded = RECORDED.get(f"{key} {kernels.isa.name}", RECORDED[key])
            if hashlib.sha256(y[:, :296].tobytes()).hexdigest()[:16] != recorded:
                differing.append(str(kernel))
    return differing


def test_every_kernel_on_planes_that_ships_gives_the_recorded_bits(isa_and_device):
    isa, device = isa_and_device
    for table_bits in (8, 16):
        assert differing_kernels(device, kernels_for(isa, INT_N_FORMATS, Tuning(table_bits=table_bits))) == []


@pytest.mark.parametrize("name", LISTINGS)
def test_listings(name, tmp_path):
    """After a change that is meant, read the difference and copy the new listing over the old."""
    (tmp_path / name).write_text(text := research.kernel_source(**LISTINGS[name]))
    assert text == (HERE / "listings" / name).read_text(), f"the new listing is {tmp_path / name}"
