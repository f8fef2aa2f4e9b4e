"""The generated kernels against the reference, on every instruction set. The ARM ones run under emulation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.programs import multiply_on
from tests.support.weights import random_weight
from tmac_py import QuantizedWeight, intn, reference
from tmac_py.bindings.c_api import tensor_fields
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.codegen.default_table import default_remainder
from tmac_py.codegen.defaults import default_schedule, layouts_of
from tmac_py.codegen.families import checked_kernel, search_space
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.programs import kernels_program
from tmac_py.values.block_types import GGML_TYPES
from tmac_py.values.kernel import INT_N_FORMATS, KernelFormat
from tmac_py.values.layout import Layout
from tmac_py.values.scale_format import PER_ROW, SYMMETRIC, WITH_ZEROS
from tmac_py.values.schedule import PHASES
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import Tuning
from tmac_py.values.variants import Family

MAX_NMSE = 2e-4
WIDE_FORMATS = [
    KernelFormat(1, 32, SYMMETRIC),
    KernelFormat(2, 64, WITH_ZEROS),
    KernelFormat(3, 64, PER_ROW),
    KernelFormat(4, 128, WITH_ZEROS),
]


def multiply_tensor(target, tensor, data, x, threads=2, schedules=(), table_bits=8, format=None):
    """[schedule, token, row]"""
    (isa, device), tuning = target, Tuning(table_bits=table_bits)
    kernels = kernels_for(isa, INT_N_FORMATS if table_bits == 8 else WIDE_FORMATS, tuning)
    if schedules:
        named = [checked_kernel(isa, format, schedule) for schedule in schedules if schedule != "default"]
        kernels = kernels_for(isa, [format]).with_kernels(named)
    outcome, y = multiply_on(
        device, kernels_program(kernels), tensor, data, x, schedules or ["default"], threads, tuning
    )
    assert outcome.status == 0, outcome
    return y


def multiply_int_n(target, layout, int_n, x, **options):
    return multiply_tensor(target, tensor_fields(layout), int_n, x, format=KernelFormat.of(layout.spec), **options)


def multiply(target, x, weight, **options):
    return multiply_int_n(target, *padded_int_n(weight), x, **options)[0, :, : weight.shape[0]]


@pytest.mark.parametrize("bits", [1, 2, 3, 4])
@settings(max_examples=15)
@given(
    rows=st.integers(1, 300),
    groups=st.integers(1, 5),
    group_size=st.sampled_from([32, 64, 128, 256, None]),
    zeros=st.booleans(),
    tokens=st.sampled_from([1, 2, 3, 4, 7, 8, 13, 70]),
    threads=st.integers(1, 3),
)
def test_random_shapes(isa_and_device, bits, rows, groups, group_size, zeros, tokens, threads):
    rng, cols = np.random.default_rng([rows, groups, tokens]), groups * (group_size or 96)
    weight = random_weight(rng, rows, cols, bits, group_size or cols, zeros)
    # The error of a few results is too random to bound, so a small product is repeated with other inputs.
    inputs = rng.standard_normal((-(-32 // (rows * tokens)), tokens, cols), np.float32)
    y = np.array([multiply(isa_and_device, x, weight, threads=threads) for x in inputs])
    assert reference.nmse(y, reference.dequantized_matmul(inputs, weight)) <= MAX_NMSE
    format = KernelFormat.of(padded_int_n(weight)[0].spec)
    if tokens <= 8 and default_schedule(isa_and_device[0], format, "decode").family is Family.TABLES:
        assert reference.nmse(y, reference.fast_table_matmul(inputs, weight)) <= 2e-6


@pytest.mark.parametrize("format", INT_N_FORMATS, ids=str)
def test_extreme_inputs(isa_and_device, format):
    rng = np.random.default_rng(format.bits)
    group_size = 512 if format.scale_format == PER_ROW else format.group_cols
    weight = random_weight(rng, 256, 512, format.bits, group_size, format.scale_format != SYMMETRIC)
    assert KernelFormat.of(padded_int_n(weight)[0].spec) == format
    ordinary = rng.standard_normal(512)
    inputs = [ordinary * size for size in (0, 1e-36, 1e-20, 1e20, 1e36)]
    inputs += [np.where(np.arange(512) == 77, outlier, ordinary) for outlier in (30, 100, 300, 1e3, -1e4, 1e30)]
    inputs += [ordinary * (np.arange(512) >= 128), ordinary * np.repeat(10.0 ** rng.integers(-30, 30, 16), 32)]
    inputs += [np.ones(512), np.abs(ordinary)]
    poisoned = [
        np.where(np.arange(512) == at, bad, ordinary) for at, bad in ((0, np.nan), (511, -np.nan), (70, np.inf))
    ]
    x = np.array([*inputs, *poisoned], np.float32)
    expected, schedules = (
        reference.dequantized_matmul(x[: len(inputs)], weight),
        ["default", default_remainder(isa_and_device[0])],
    )
    for y in multiply_int_n(isa_and_device, *padded_int_n(weight), x, schedules=schedules):
        assert [token for token, row in enumerate(expected) if not reference.nmse(y[token], row) <= MAX_NMSE] == []
        assert not y[0].any() and np.isnan(y[len(inputs) :]).all()


@pytest.mark.parametrize("format", WIDE_FORMATS, ids=str)
def test_16_bit_tables_resolve_what_an_outlier_hides_from_8(isa_and_device, format):
    """Columns with outliers get weights of 0, as nearly they do in trained models, so the rest must carry the sum."""
    rng, group_size = np.random.default_rng(format.bits), 512 if format.scale_format == PER_ROW else format.group_cols
    codes = rng.integers(0, 2**format.bits, (100, 512))
    codes[:, ::32] = 2 ** (format.bits - 1)
    zero_points = np.full((100, 512 // group_size), 2 ** (format.bits - 1))
    zero_points[0, 0] -= format.scale_format == WITH_ZEROS
    weight = QuantizedWeight(codes, 2.0 ** rng.integers(-3, 3, zero_points.shape), zero_points, format.bits)
    assert KernelFormat.of(padded_int_n(weight)[0].spec) == format
    x = rng.standard_normal((7, 512)) * np.where(np.arange(512) % 32, 1, 50)
    x[5, 3], x[6] = np.nan, 0
    for tokens in (x[:1], x):
        narrow, wide = (multiply(isa_and_device, tokens, weight, table_bits=bits)[:, 1:] for bits in (8, 16))
        expected = reference.dequantized_matmul(tokens[:5], weight)[:, 1:]
        assert reference.nmse(wide[:5], expected) < min(1e-6, reference.nmse(narrow[:5], expected) / 1000)
    assert np.isnan(wide[5]).all() and not wide[6].any()


@pytest.mark.parametrize("format", INT_N_FORMATS, ids=str)
def test_up_to_four_huge_activations_leave_the_others_exact(isa_and_device, format):
    """What is left after their exact part is taken off is as near as if they were not there."""
    rng = np.random.default_rng(format.bits)
    group_size = 512 if format.scale_format == PER_ROW else format.group_cols
    weight = random_weight(rng, 300, 512, format.bits, group_size, format.scale_format != SYMMETRIC)
    weight = replace(weight, scales=2.0 ** rng.integers(-3, 3, weight.scales.shape))  # exact in float16, offsets too
    ordinary, outliers = rng.standard_normal((70, 512), np.float32), np.zeros((70, 512), np.float32)
    for token, row in enumerate(outliers):
        cols = rng.choice([0, 13, 26, 511, *rng.choice(np.arange(27, 511), 2, replace=False)], 4, replace=False)
        row[cols] = np.array([1000, -700, 400, 200]) * (np.arange(4) <= (token + 3) % 5)
    for tokens in (1, 70):
        found = multiply(isa_and_device, (ordinary + outliers)[:tokens], weight)
        rest = found - reference.dequantized_matmul(outliers[:tokens], weight)
        assert reference.nmse(rest, reference.dequantized_matmul(ordinary[:tokens], weight)) <= MAX_NMSE


@pytest.mark.parametrize("isa_and_device", ["avx2", "neon"], indirect=True)
def test_the_kernels_choose_the_same_outliers_as_the_reference(isa_and_device):
    rng = np.random.default_rng(0)
    weight, x = random_weight(rng, 64, 256, 2, 64), rng.standard_t(1.5, (8, 3, 256)).astype("f4")
    found = np.array([multiply(isa_and_device, tokens, weight) for tokens in x])
    rounded = reference.fast_table_matmul(x, weight, reference.Tables(round_outliers=True))
    assert reference.nmse(found, reference.fast_table_matmul(x, weight)) < reference.nmse(found, rounded) / 100


@pytest.mark.parametrize("format", [x for x in INT_N_FORMATS if x.bits >= 2], ids=str)
def test_every_layout_holds_every_format_with_outliers_and_odd_sizes(isa_and_device, format):
    rng, isa = np.random.default_rng(format.bits), isa_and_device[0]
    group_size = 384 if format.scale_format == PER_ROW else format.group_cols
    weight = random_weight(rng, 44, 384, format.bits, group_size, format.scale_format != SYMMETRIC)
    x = rng.standard_normal((11, 384))
    x[np.arange(11), rng.integers(0, 384, 11)] = 40
    schedules = [
        default_schedule(isa, format, phase, layout=layout) for layout in layouts_of(isa, format) for phase in PHASES
    ]
    for y in multiply_int_n(isa_and_device, *padded_int_n(weight), x, schedules=schedules):
        assert reference.nmse(y[:, :44], reference.dequantized_matmul(x, weight)) <= MAX_NMSE / 4


@pytest.mark.parametrize("bits", [1, 2, 3, 4])
def test_up_to_eight_tokens_each_have_the_bits_that_they_have_alone(isa_and_device, bits):
    rng = np.random.default_rng(bits)
    weight, x = random_weight(rng, 300, 384, bits, 128), rng.standard_t(2, (8, 384))
    alone = np.concatenate([multiply(isa_and_device, token[None], weight) for token in x])
    for count in range(2, 9):
        np.testing.assert_array_equal(multiply(isa_and_device, x[-count:], weight), alone[-count:])


def test_scales_far_outside_float16(isa_and_device):
    rng = np.random.default_rng(0)
    base = random_weight(rng, 64, 256, 2, 64)
    sizes = 10.0 ** rng.integers(-30, 30, (64, 1)) * rng.choice([-1, 1], (64, 1))
    weight = QuantizedWeight(base.codes, (base.scales * sizes).astype("f4"), base.zero_points, 2)
    x = rng.standard_normal((8, 256))
    found, expected = multiply(isa_and_device, x, weight), reference.dequantized_matmul(x, weight)
    assert reference.nmse(found / sizes.T, expected / sizes.T) <= MAX_NMSE


def schedules_of_every_kind(isa):
    """Each variant, and each value of each other knob."""
    knobs = [(1, 1, 8), (4, 1, 1), (2, 2, 4), (1, 8, 2), (2, 4, 1)]
    return [
        replace(
            default_remainder(isa),
            variant=variant,
            rows=tiles * default_remainder(isa).rows,
            tokens=tokens,
            unroll=unroll,
        )
        for index, variant in enumerate(isa.variants)
        if variant.family is Family.TABLES
        for tiles, tokens, unroll in knobs[index % 3 :: 3 if len(isa.variants) > 2 else 1]
    ]


def schedules_without_tables(isa, bits):
    """A list for each family."""
    every = [x for phase in PHASES for x in search_space(isa, KernelFormat(bits, 128, WITH_ZEROS), phase, 64)]
    return [[x for x in every if x.family is family] for family in Family if family is not Family.TABLES]


@pytest.mark.parametrize("bits", [1, 2, 3, 4])
def test_every_schedule_of_a_family_gives_the_same_bits_and_none_overflows(isa_and_device, bits):
    """Constant inputs put 127 in every table, and rows of the highest and the lowest code look up nothing else."""
    rng, cols = np.random.default_rng(bits), 4096
    codes = rng.integers(0, 2**bits, (168, cols))
    codes[::3], codes[1::3] = 2**bits - 1, 0
    weight = QuantizedWeight(codes, np.ones((168, 32)), np.full((168, 32), (2**bits - 1) / 2), bits)
    x = np.concatenate([np.ones((1, cols)), -np.ones((1, cols)), rng.standard_normal((7, cols))])
    isa, extreme = isa_and_device[0], cols * (2**bits - 1) / 2
    for schedules in filter(None, (schedules_of_every_kind(isa), *schedules_without_tables(isa, bits))):
        results = multiply_int_n(isa_and_device, *padded_int_n(weight), x, schedules=schedules)
        np.testing.assert_array_equal(results, np.broadcast_to(results[0], results.shape))
        np.testing.assert_allclose(results[0, :2, :2], [[extreme, -extreme], [-extreme, extreme]], rtol=1e-5)
        assert reference.nmse(results[0, 2:, :168], reference.dequantized_matmul(x[2:], weight)) <= MAX_NMSE


@pytest.mark.parametrize(("bits", "cols", "groups"), [(2, 256, 4), (4, 200, 3), (8, 128, 2), (8, 96, 1), (3, 64, 1)])
@pytest.mark.parametrize("tokens", [1, 3, 9])
def test_scattered_groups_and_8_bits(isa_and_device, bits, cols, groups, tokens):
    rng = np.random.default_rng(cols)
    g_idx = rng.permutation(np.arange(cols) % groups) if groups > 1 else None
    scales, zero_points = rng.uniform(0.01, 0.03, (40, groups)), rng.integers(0, 2**bits, (40, groups))
    weight = QuantizedWeight(rng.integers(0, 2**bits, (40, cols)), scales, zero_points, bits, g_idx=g_idx)
    x, own = rng.standard_normal((tokens, cols)), np.zeros(cols, int) if g_idx is None else g_idx
    expected = x.astype("f4") @ (scales[:, own] * (weight.codes - zero_points[:, own])).T
    assert reference.nmse(reference.fast_dequantized_matmul(x, weight), expected) < 1e-12
    assert reference.nmse(multiply(isa_and_device, x, weight), expected) <= MAX_NMSE


@pytest.mark.parametrize(("bits", "bm", "kfactor"), [(1, 320, 8), (2, 320, 16), (2, 32, 2), (3, 192, 8), (4, 640, 16)])
@pytest.mark.parametrize("group_size", [0, 64])
def test_any_tiling_of_the_file_and_a_single_scale(isa_and_device, bits, bm, kfactor, group_size):
    rng = np.random.default_rng(bm)
    weight = random_weight(rng, 320, 192, bits, 64, zeros=False)
    scales = weight.scales if group_size else weight.scales[:1, 0]
    weight = QuantizedWeight(weight.codes, np.broadcast_to(scales, (320, 3)), None, bits)
    layout = Layout(WeightSpec(rows=320, cols=192, bits=bits, group_size=group_size, zeros=False), bm, kfactor)
    x = rng.standard_normal((5, 192))
    (y,) = multiply_int_n(isa_and_device, layout, intn.pack(weight.codes, scales, None, bits, bm, kfactor), x)
    assert reference.nmse(y, reference.dequantized_matmul(x, weight)) <= MAX_NMSE


@pytest.mark.parametrize(("rows", "cols"), [(1, 64), (37, 128), (131, 576), (64, 1088)])
@pytest.mark.parametrize("tokens", [1, 9])
def test_q2_0_as_it_lies_in_a_file(isa_and_device, rows, cols, tokens):
    rng = np.random.default_rng(rows)
    codes, d = (
        rng.integers(0, 4, (rows, cols)),
        rng.uniform(0.5, 1, (rows, cols // 64)) * rng.choice([-1, 0, 1, 1], (rows, cols // 64)),
    )
    sizes = 2.0 ** rng.integers(-14, 15, (rows, 1))
    d[:, 0], tensor = 1, (GGML_TYPES["Q2_0"].number, rows, cols, *[0] * 6)
    inputs = rng.standard_normal((-(-16 // (rows * tokens)), tokens, cols), np.float32)
    halves = (d * sizes).astype("<f2")
    quads = (codes.reshape(*d.shape, 16, 4) << np.array([0, 2, 4, 6])).sum(axis=-1).astype(np.uint8)
    blocks = np.concatenate([halves[..., None].view(np.uint8), quads], axis=-1).ravel()
    y = [multiply_tensor(isa_and_device, tensor, blocks, x)[0] for x in inputs]
    weights = np.repeat(halves.astype("f4"), 64, axis=1) * (codes - 1)
    assert reference.nmse(y / sizes.T, inputs @ weights.T / sizes.T) <= MAX_NMSE
