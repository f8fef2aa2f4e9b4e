"""The kernels on each of ggml's block types, against the `gguf` package's reading of the same bytes."""

import re

import numpy as np
import pytest

from tests.support.blocks import COLS, NOT_CODES, ROWS, SOURCES, multiply, random_blocks, weights_of, with_codes
from tmac_py import reference
from tmac_py.base.resources import KERNELS
from tmac_py.codegen.defaults import default_schedule
from tmac_py.codegen.families import FAMILIES, checked_kernel, search_space
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.host import host_isa
from tmac_py.devices.local import Host
from tmac_py.formats.ggml_types import BLOCKS, SCALES_AT, TYPE_IDS
from tmac_py.values.block_types import GGML_TYPES, source_number
from tmac_py.values.isa import ISAS
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.scale_format import Levels
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import CoreTuning, TunedSchedule, Tuning
from tmac_py.values.variants import CodeLayout

FORMATS = {name: KernelFormat.of(source.spec(ROWS, COLS)) for name, source in GGML_TYPES.items()}


@pytest.mark.parametrize("table_bits", [8, 16])
def test_every_type(isa_and_device, table_bits):
    """With 16 bits all that is left is the rounding of the activations."""
    (isa, device), tuning = isa_and_device, Tuning(table_bits=table_bits)
    kernels, x = kernels_for(isa, FORMATS.values(), tuning), np.random.default_rng(1).standard_normal((13, COLS))
    for name in GGML_TYPES:
        blocks = random_blocks(name)
        expected = x.astype("f4") @ weights_of(name, blocks).astype("f8").T
        bound = 2e-4 if table_bits == 8 else 1e-8
        for tokens in (1, 13):
            outcome, (y,) = multiply(device, kernels, name, blocks, x[:tokens], tuning=tuning)
            assert outcome.status == 0 and reference.nmse(y, expected[:tokens]) <= bound, name


@pytest.mark.parametrize("table_bits", [8, 16])
def test_up_to_eight_tokens_each_have_the_bits_that_they_have_alone(isa_and_device, table_bits):
    (isa, device), tuning = isa_and_device, Tuning(table_bits=table_bits)
    kernels, x = kernels_for(isa, FORMATS.values(), tuning), np.random.default_rng(2).standard_normal((8, COLS))
    x[[1, 6], [5, 300]] = 90
    for name in ("Q1_0", "Q2_0", "Q2_K", "Q4_0", "Q4_K", "Q6_K", "IQ4_XS"):
        blocks = random_blocks(name)
        whole = multiply(device, kernels, name, blocks, x, tuning=tuning)[1][0]
        for own in (slice(6, 7), slice(0, 2), slice(5, 8), slice(1, 6)):
            found = multiply(device, kernels, name, blocks, x[own], tuning=tuning)[1][0]
            np.testing.assert_array_equal(found, whole[own], name)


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


@pytest.mark.parametrize("name", NOT_CODES)
def test_every_schedule_of_bytes_gives_the_same_bits_and_none_overflows(isa_and_device, name):
    """Constant inputs round to 127 or -127 everywhere, and the first rows have only the lowest or the highest code."""
    (isa, device), format = isa_and_device, FORMATS[name]
    blocks = with_codes(name, random_blocks(name), (0, 0xFF, 0x80, 0x7F, 0x77))
    x = np.concatenate([np.ones((1, COLS)), -np.ones((1, COLS)), np.random.default_rng(1).standard_normal((5, COLS))])
    schedules = [x for phase in PHASES for x in search_space(isa, format, phase) if x.layout is CodeLayout.BYTES]
    kernels = kernels_for(isa, [format]).with_kernels(checked_kernel(isa, format, x) for x in schedules)
    _, results = multiply(device, kernels, name, blocks, x, schedules=schedules)
    np.testing.assert_array_equal(results, np.broadcast_to(results[0], results.shape))
    expected = x @ weights_of(name, blocks).T
    assert reference.nmse(results[0, :2, :5], expected[:2, :5]) < 1e-10 and reference.nmse(results[0], expected) < 2e-4


STORED = {  # as 0.2.0's tuner could write them
    "avx2": {"Q4_K": "direct.r32.t4.u1.p512", "Q2_K": "pairs.r32.t4.u1.p256"},
    "avx512": {"Q4_1": "direct.r32.t4.u1.p4096", "Q3_K": "dot.r32.t4.u1.p1024"},
    "neon": {"Q4_0": "pairs.r8.t4.u1.p2048"},
    "neon-dotprod": {"Q4_K": "stacked.r8.t4.u1.p512", "Q2_K": "dot.r8.t4.u1.p0"},
}


def test_stored_tunings_apply_on_their_instruction_set_and_on_those_that_extend_it(isa_and_device):
    (isa, device), x = isa_and_device, np.random.default_rng(1).standard_normal((9, COLS))
    tuned_for = isa.lineage[-1]
    for name, text in STORED[tuned_for.name].items():
        tuned = TunedSchedule("prefill", GGML_TYPES[name].spec(ROWS, COLS), Schedule.parse(text))
        cores = (
            CoreTuning(core_id=own, isa=tuned_for, schedules=(tuned,)) for own in device.description.cpu.core_types
        )
        tuning, blocks = Tuning(cores=tuple(cores)), random_blocks(name)
        outcome, (y,) = multiply(device, kernels_for(isa, [FORMATS[name]], tuning), name, blocks, x, tuning=tuning)
        assert f"with {text} (tuned)" in outcome.text + outcome.log
        assert reference.nmse(y, x @ weights_of(name, blocks).T) <= 2e-4


@pytest.mark.parametrize("isa", ISAS.values(), ids=list(ISAS))
def test_in_memory_a_type_is_hardly_larger_than_in_the_file(isa):
    """On rows of 512 columns, where the row scales weigh most."""
    for source in (x for x in GGML_TYPES.values() if not x.name.startswith("TQ")):
        format = FORMATS[source.name]
        held = FAMILIES[default_schedule(isa, format, "decode").family].weight_format(isa, format)
        row_bytes = (held.tile.fixed + held.tile.per_group * 512 // format.group_cols) / held.tile_rows
        assert row_bytes <= 1.06 * 512 / source.block_cols * source.block_bytes, source.name


def test_the_table_agrees_with_ggml_and_with_the_c_header():
    assert all((x.block_cols, x.block_bytes) == BLOCKS[TYPE_IDS[x.name]] for x in SOURCES.values())
    named = re.findall(r"^    TMAC_SOURCE_(\w+) = (\d+),", (KERNELS / "include/tmac.h").read_text(), re.MULTILINE)
    numbers = {name: source.number for name, source in SOURCES.items()}
    for name, levels in zip(("INT_N", "INT_N_LEVELS", "INT_N_ROW_LEVELS"), Levels, strict=True):
        numbers[name] = source_number(
            WeightSpec(rows=ROWS, cols=COLS, bits=2, group_size=64, zeros=False, levels=levels)
        )
    assert numbers == {name: int(number) for name, number in named} and len(set(numbers.values())) == len(numbers)


@pytest.mark.parametrize("name", [name for name in GGML_TYPES if name != "NVFP4"])  # whose NaN is 0 to ggml
def test_a_scale_that_is_not_finite_is_refused(name):
    for at in SCALES_AT.get(name, (0,)):
        blocks = random_blocks(name)
        blocks[-1, at : at + 2] = 0xFF if name == "MXFP4" else np.array([np.inf], "<f2").view(np.uint8)
        outcome, _ = multiply(Host(), kernels_for(host_isa(), FORMATS.values()), name, blocks, np.ones((1, COLS)))
        assert outcome.status == 1 and "is infinite or NaN" in outcome.log
