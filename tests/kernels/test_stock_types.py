"""The kernels on each of ggml's block types, against the `gguf` package's reading of the same bytes."""

import gguf
import numpy as np
import pytest

from tests.support.programs import multiply_on
from tmac_py import reference
from tmac_py.codegen.families import checked_kernel, search_space
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.devices.local import Host
from tmac_py.formats.stock import BLOCKS, TYPE_IDS
from tmac_py.native.host import host_isa
from tmac_py.native.programs import kernels_program
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.stock import STOCK_SOURCES
from tmac_py.values.tuning import Tuning

ROWS, COLS = 77, 768  # the last tile and the last strip of columns are not full
FORMATS = {name: KernelFormat.of(source.spec(ROWS, COLS)) for name, source in STOCK_SOURCES.items()}
FLOAT16_AT = {"Q4_1": (0, 2), "Q4_K": (0, 2), "Q2_K": (80, 82), "Q3_K": (108,), "TQ1_0": (52,), "TQ2_0": (64,)}


def random_blocks(name):
    rng, (cols, size) = np.random.default_rng(0), BLOCKS[TYPE_IDS[name]]
    blocks = rng.integers(0, 256, (ROWS * COLS // cols, size), np.uint8)
    for at in FLOAT16_AT.get(name, (0,)):
        blocks[:, at : at + 2] = rng.normal(0, 0.01, (len(blocks), 1)).astype("<f2").view(np.uint8)
    return blocks


def weights_of(name, blocks):
    """The package does not read the two newest types."""
    if name not in ("Q1_0", "Q2_0"):
        return gguf.dequantize(blocks.reshape(ROWS, -1), gguf.GGMLQuantizationType[name])
    d, bits = blocks[:, :2].copy().view("<f2").astype("f4"), np.unpackbits(blocks[:, 2:], 1, bitorder="little")
    levels = 2.0 * bits - 1 if name == "Q1_0" else bits[:, ::2] + 2.0 * bits[:, 1::2] - 1
    return (d * levels).reshape(ROWS, COLS)


def multiply(device, kernels, name, blocks, x, **options):
    tensor = (STOCK_SOURCES[name].number, ROWS, COLS, 0, 0, 0, 0, 0, 0)
    return multiply_on(device, kernels_program(kernels), tensor, blocks, x, **options)


@pytest.mark.parametrize("table_bits", [8, 16])
def test_every_type(isa_and_device, table_bits):
    """With 16-bit tables all that is left is their own rounding, and for Q4_1 that of its offsets to float16."""
    (isa, device), tuning = isa_and_device, Tuning(table_bits=table_bits)
    kernels, x = kernels_for(isa, FORMATS.values(), tuning), np.random.default_rng(1).standard_normal((13, COLS))
    for name in STOCK_SOURCES:
        blocks = random_blocks(name)
        expected = x.astype("f4") @ weights_of(name, blocks).astype("f8").T
        bound = 2e-4 if table_bits == 8 else 2e-7 if name == "Q4_1" else 1e-8
        for tokens in (1, 13):
            outcome, (y,) = multiply(device, kernels, name, blocks, x[:tokens], tuning=tuning)
            assert outcome.status == 0 and reference.nmse(y, expected[:tokens]) <= bound, name


@pytest.mark.parametrize("name", ["Q1_0", "Q2_K", "Q3_K", "Q4_K"])
def test_schedules_of_one_family_give_the_same_bits(name):
    isa, format = host_isa(), FORMATS[name]
    schedules = [x for phase in ("decode", "prefill") for x in search_space(isa, format, phase)[::-3]]
    kernels = kernels_for(isa, [format]).with_kernels(checked_kernel(isa, format, x) for x in schedules)
    x, blocks = np.random.default_rng(1).standard_normal((13, COLS)), random_blocks(name)
    _, results = multiply(Host(), kernels, name, blocks, x, schedules=schedules)
    assert max(reference.nmse(y, x @ weights_of(name, blocks).T) for y in results) <= 2e-4
    distinct = {(schedule.family, y.tobytes()) for schedule, y in zip(schedules, results, strict=True)}
    assert len(distinct) == len({schedule.family for schedule in schedules})


@pytest.mark.parametrize("name", STOCK_SOURCES)
def test_a_factor_that_is_not_finite_is_refused(name):
    for at in FLOAT16_AT.get(name, (0,)):
        blocks = random_blocks(name)
        blocks[-1, at : at + 2] = np.array([np.inf], "<f2").view(np.uint8)
        outcome, _ = multiply(Host(), kernels_for(host_isa(), FORMATS.values()), name, blocks, np.ones((1, COLS)))
        assert outcome.status == 1 and "is infinite or NaN" in outcome.log
