"""Long batches on panels, against the dequantized weights, on every instruction set and on Arm's matrix unit."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import compile_c
from tests.support.blocks import COLS, NOT_CODES, ROWS, SOURCES, multiply, random_blocks, weights_of, with_codes
from tests.support.programs import multiply_on
from tests.support.weights import random_weight
from tmac_py import QuantizedWeight, reference
from tmac_py.bindings.c_api import tensor_fields
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.codegen.defaults import default_schedule, layouts_of
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.codegen.panels.microkernel_choice import default_microkernels, least_tokens, own_microkernels
from tmac_py.codegen.symbols import symbol_of
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.compiler.programs import kernels_program, link_kernels_program
from tmac_py.devices.base import Command
from tmac_py.devices.local import Host, Qemu
from tmac_py.tuner.panels import runnable_microkernels
from tmac_py.values.isa import NEON_I8MM
from tmac_py.values.kernel import INT_N_FORMATS, KernelFormat
from tmac_py.values.panels import NO_PANELS, KBlocking, Microkernel, PanelProduct
from tmac_py.values.tuning import UNTUNED, CoreTuning, TunedSchedule, Tuning
from tmac_py.values.variants import CodeLayout

FORMATS = {name: KernelFormat.of_source(source) for name, source in SOURCES.items()}
ONE_OF_EACH_K_BLOCKING = ("Q4_K", "Q2_K", "Q8_0")
SME = Microkernel.parse("smopa.r64.t64")
MAX_NMSE = 2e-4


def usual(isa):
    return default_microkernels(isa)[()].name


def with_every_fold(isa, formats, tuning=UNTUNED):
    return kernels_for(isa, formats, tuning).with_microkernels([default_microkernels(isa)[()]])


def on_panels(target, name, blocks, x, **options):
    isa, device = target
    outcome, (y,) = multiply(
        device, with_every_fold(isa, FORMATS.values()), name, blocks, x, schedules=[usual(isa)], **options
    )
    assert outcome.status == 0 and "ran panels of" in outcome.text, outcome
    return y


def whole_numbers(rng, tokens):
    """Inputs that rounding leaves as they are: each half of a panel has the step 1."""
    x = rng.integers(-127, 128, (tokens, COLS)).astype("f4")
    x[:, ::64] = 127
    return x


def tuning_for(device, isa, **choices):
    return Tuning(cores=tuple(CoreTuning(core_id=x, isa=isa, **choices) for x in device.description.cpu.core_types))


def test_every_type(isa_and_device):
    x = np.random.default_rng(1).standard_normal((13, COLS)).astype("f4")
    for name in SOURCES:
        blocks = random_blocks(name)
        expected = x @ weights_of(name, blocks).astype("f8").T
        assert reference.nmse(on_panels(isa_and_device, name, blocks, x), expected) <= MAX_NMSE, name


@pytest.mark.parametrize("name", ["Q2_K", "Q3_K", "TQ1_0", "TQ2_0", "Q1_0", "MXFP4"])
def test_scales_that_fold_exactly_leave_no_error(isa_and_device, name):
    blocks, x = random_blocks(name), whole_numbers(np.random.default_rng(0), 5)
    x[0], x[1] = 127, -127
    if name == "MXFP4":
        blocks[:, 0] = 120 + blocks[:, 0] % 4
    found = on_panels(isa_and_device, name, blocks, x)
    assert reference.nmse(found, x @ weights_of(name, blocks).astype("f8").T) < 1e-9


def extreme_work(name):
    """Constant inputs round to 127 or -127 everywhere, and the first rows have only the lowest or the highest code."""
    blocks, size = with_codes(name, random_blocks(name), (0, 0xFF, 0x80, 0x7F, 0x77)), SOURCES[name].block_bytes
    blocks[:5] = np.tile(blocks[:5, :size], blocks.shape[1] // size)  # so that each has the largest scale
    x = np.random.default_rng(1).standard_normal((71, COLS))
    x[:4] = [[1], [-1], [1], [-1]]
    x[2:4, 5::128] *= 127  # as far as a peak's high bits reach
    return blocks, x


def assert_alike_and_right(isa, device, microkernels, name):
    blocks, x = extreme_work(name)
    kernels = kernels_for(isa, map(FORMATS.get, NOT_CODES)).with_microkernels(microkernels)
    outcome, results = multiply(device, kernels, name, blocks, x, schedules=[x.name for x in microkernels])
    assert outcome.status == 0 and len(results) == len(microkernels), outcome
    np.testing.assert_array_equal(results, np.broadcast_to(results[0], results.shape))
    weights = weights_of(name, blocks)
    extremes = (weights_of(name, with_codes(name, blocks, [byte] * ROWS)) for byte in (0, 0xFF, 0x80, 0x77))
    reach = np.max([np.abs(own).max(axis=1) for own in extremes], axis=0)
    assert (np.abs(results[0] - x @ weights.T)[:4] <= np.outer(np.abs(x[:4]).sum(axis=1), reach) / 127).all()
    assert reference.nmse(results[0, 4:], x[4:] @ weights.T) <= MAX_NMSE


@pytest.mark.parametrize("name", NOT_CODES)
def test_every_microkernel_gives_the_same_bits_and_none_saturates(isa_and_device, name):
    isa, device = isa_and_device
    described = replace(device.description, cpu=replace(device.description.cpu, features=isa.needs))
    assert_alike_and_right(isa, device, runnable_microkernels(described), name)


@pytest.mark.conda
@pytest.mark.parametrize("vector_bytes", [16, 64, 256])
@pytest.mark.parametrize("name", ONE_OF_EACH_K_BLOCKING)
def test_the_matrix_unit_gives_those_bits_too_at_any_vector_length(qemu_with_sme2, name, vector_bytes):
    """Like a real one, this CPU has no NEON in streaming mode."""
    device = Qemu(f"max,sme_fa64=off,sme-default-vector-length={vector_bytes}")
    assert SME in runnable_microkernels(device.description)
    assert_alike_and_right(NEON_I8MM, device, [SME, own_microkernels(NEON_I8MM)[0]], name)


@pytest.mark.conda
def test_a_callers_tiles_are_saved(qemu_with_sme2, tmp_path):
    target = toolchain.static_target(NEON_I8MM)
    program = compile_c(Path(__file__).with_name("live_tiles.c"), tmp_path / "live", target, *objects.INCLUDES)
    assert Qemu("max").run(Command([str(program)], 60)).status == 0


@pytest.mark.parametrize("isa_and_device", ["neon-i8mm"], indirect=True)
def test_a_kcfg_that_names_the_matrix_unit_is_refused_on_a_cpu_without_it(isa_and_device):
    isa, device = isa_and_device[0], Qemu("max,sme=off")
    tuning, x = tuning_for(device, isa, panels=SME), np.ones((9, COLS))
    outcome, _ = multiply(
        device, kernels_for(isa, [FORMATS["Q4_K"]], tuning), "Q4_K", random_blocks("Q4_K"), x, tuning=tuning
    )
    assert outcome.status == 1 and "no microkernel smopa.r64.t64 that this CPU can run" in outcome.log


def multiply_int_n(target, weight, x, layout=None, threads=2):
    (isa, device), (tensor, data) = target, padded_int_n(weight)
    format, tuning = KernelFormat.of(tensor.spec), Tuning()
    if layout:
        tuned = TunedSchedule("decode", tensor.spec, default_schedule(isa, format, "decode", layout=layout))
        tuning = tuning_for(device, isa, schedules=(tuned,))
    program = kernels_program(with_every_fold(isa, [format] if layout else INT_N_FORMATS, tuning))
    outcome, (y,) = multiply_on(device, program, tensor_fields(tensor), data, x, [usual(isa)], threads, tuning)
    assert outcome.status == 0, outcome
    return y[:, : weight.shape[0]]


@settings(max_examples=25)
@given(
    bits=st.integers(1, 4),
    rows=st.integers(32, 200),
    groups=st.integers(1, 11),
    group_size=st.sampled_from([32, 64, 128, 256, None]),
    zeros=st.booleans(),
    tokens=st.sampled_from([2, 7, 13, 70, 131, 515]),
    threads=st.integers(1, 3),
)
def test_random_shapes(isa_and_device, bits, rows, groups, group_size, zeros, tokens, threads):
    rng, cols = np.random.default_rng([rows, groups, tokens]), (groups if tokens < 500 else 1) * (group_size or 96)
    weight, x = random_weight(rng, rows, cols, bits, group_size or cols, zeros), rng.standard_normal((tokens, cols))
    found = multiply_int_n(isa_and_device, weight, x, threads=threads)
    assert reference.nmse(found, reference.dequantized_matmul(x, weight)) <= MAX_NMSE


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_every_layout_folds_to_the_same_panel(isa_and_device, bits):
    rng = np.random.default_rng(bits)
    weight, x = random_weight(rng, 72, 384, bits, 64), rng.standard_normal((9, 384))
    layouts = layouts_of(isa_and_device[0], KernelFormat.of(padded_int_n(weight)[0].spec))
    first, *others = (multiply_int_n(isa_and_device, weight, x, layout) for layout in layouts)
    assert CodeLayout.BYTES in layouts and all(np.array_equal(first, other) for other in others)


def test_scattered_groups(isa_and_device):
    rng = np.random.default_rng(0)
    g_idx, scales, zero_points = (
        rng.permutation(np.arange(200) % 3),
        rng.uniform(1, 2, (40, 3)),
        rng.integers(6, 9, (40, 3)),
    )
    weight, x = (
        QuantizedWeight(rng.integers(0, 16, (40, 200)), scales, zero_points, 4, g_idx=g_idx),
        rng.normal(size=(9, 200)),
    )
    assert (
        reference.nmse(multiply_int_n(isa_and_device, weight, x), reference.fast_dequantized_matmul(x, weight))
        <= MAX_NMSE
    )


@pytest.mark.parametrize("name", [*ONE_OF_EACH_K_BLOCKING, "IQ2_S"])
def test_extreme_inputs(isa_and_device, name):
    rng, blocks, cols = np.random.default_rng(0), random_blocks(name), np.arange(COLS)
    ordinary, weights = rng.standard_normal(COLS), weights_of(name, blocks).astype("f8")
    inputs = [ordinary * size for size in (0, 1e-34, 1e-20, 1e20, 1e33)]
    inputs += [ordinary * (cols >= 256), ordinary * np.repeat(10.0 ** rng.integers(-30, 30, 3), 256)]
    poisoned = [np.where(cols == at, bad, ordinary) for at, bad in ((0, np.nan), (767, -np.nan), (70, np.inf))]
    x = np.array([*inputs, *poisoned], np.float32)
    y = on_panels(isa_and_device, name, blocks, x)
    assert not y[0].any() and np.isnan(y[len(inputs) :]).all()
    assert max(reference.nmse(y[i], x[i] @ weights.T) for i in range(1, len(inputs))) <= 2 * MAX_NMSE


@pytest.mark.parametrize("name", ["Q4_K", "Q8_0", "IQ3_XXS"])
def test_huge_activations_meet_weights_that_are_not_rounded(isa_and_device, name):
    rng, blocks = np.random.default_rng(0), random_blocks(name)
    weights, ordinary, outliers = weights_of(name, blocks).astype("f8"), rng.normal(size=(9, COLS)), np.zeros((9, COLS))
    for row in outliers:
        row[rng.choice(COLS, 3, replace=False)] = 3000, -1500, 400
    rest = on_panels(isa_and_device, name, blocks, ordinary + outliers) - outliers @ weights.T
    assert reference.nmse(rest, ordinary @ weights.T) <= MAX_NMSE


def test_a_large_activation_in_each_half_of_a_panel_coarsens_no_other(isa_and_device):
    """None has a quarter of the squares, and their weights are 0, so the others must carry the sum."""
    rng, blocks = np.random.default_rng(0), random_blocks("Q8_0").reshape(ROWS, -1, 34)
    x, large = rng.standard_normal((9, COLS)), np.arange(0, COLS, 128) + rng.integers(0, 128, COLS // 128)
    x[:, large], blocks[:, large // 32, 2 + large % 32] = rng.choice([-100, 100], (9, len(large))), 0
    blocks[..., :2] = blocks[:, :1, :2]
    blocks[..., 2:][blocks[..., 2:] == 128] = 0
    found = on_panels(isa_and_device, "Q8_0", blocks, x)
    assert reference.nmse(found, x @ weights_of("Q8_0", blocks).T) <= MAX_NMSE


def test_the_bits_depend_neither_on_the_threads_nor_on_the_other_tokens():
    target, blocks = (host_isa(), Host()), random_blocks("Q4_K")
    x = np.random.default_rng(0).standard_normal((600, COLS))
    one, *others = (on_panels(target, "Q4_K", blocks, x, threads=threads) for threads in (1, 2, 5))
    np.testing.assert_array_equal(others, [one, one])
    np.testing.assert_array_equal(on_panels(target, "Q4_K", blocks, x[301:310]), one[301:310])


@pytest.mark.parametrize("name", ["Q4_K", "IQ4_XS"])
def test_batches_go_to_panels_from_the_stated_size_unless_a_kcfg_says_otherwise(isa_and_device, name):
    (isa, device), format = isa_and_device, FORMATS[name]
    least = least_tokens(isa, format, layouts_of(isa, format)[0])

    def takes_panels(tokens, tuning):
        kernels = kernels_for(isa, [format], tuning)
        outcome, _ = multiply(device, kernels, name, random_blocks(name), np.ones((tokens, COLS)), tuning=tuning)
        assert outcome.status == 0, outcome
        return "ran panels of" in outcome.text

    assert takes_panels(least or 70, Tuning()) == (least > 8)
    assert not takes_panels(least - 1 if least else 8, Tuning())
    assert not takes_panels(least or 70, tuning_for(device, isa, panels=NO_PANELS))
    assert not takes_panels(least or 70, Tuning(table_bits=16))


def test_a_wrong_microkernel_is_refused(tmp_path):
    isa = host_isa()
    kernels, wrong = kernels_for(isa, [FORMATS["IQ2_S"]]), PanelProduct(default_microkernels(isa)[()], KBlocking.WHOLE)
    (tmp_path / "planted.c").write_text(f"void {symbol_of(isa, wrong)}(void) {{}}")
    linked = [x for x in objects.kernel_objects([kernels], tmp_path) if x != objects.generated_object(isa, wrong)]
    linked.append(compile_c(tmp_path / "planted.c", tmp_path / "planted.o", toolchain.static_target(isa), "-c"))
    tensor, program = (SOURCES["IQ2_S"].number, ROWS, COLS, *[0] * 6), link_kernels_program(isa, linked, tmp_path)
    outcome, _ = multiply_on(Host(), program, tensor, random_blocks("IQ2_S"), np.ones((9, COLS)))
    assert outcome.status == 1 and f"microkernel {usual(isa)} misses the reference" in outcome.log
