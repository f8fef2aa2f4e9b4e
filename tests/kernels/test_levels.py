"""Weights that bring their own levels, on every instruction set. The ARM ones run under emulation."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.programs import multiply_on
from tests.support.weights import as_nf4, weight_with_levels
from tmac_py import reference
from tmac_py.bindings.c_api import tensor_fields
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.codegen.families import checked_kernel, search_space
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.codegen.panels.microkernel_choice import default_microkernels
from tmac_py.compiler.programs import kernels_program
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.schedule import PHASES
from tmac_py.values.tuning import Tuning

MAX_NMSE = 2e-4
ROWS, COLS = 168, 384


def weights():
    """Between them they have every width, every group size and every scale format."""
    rng = np.random.default_rng(0)
    return {
        "nf4": as_nf4(rng.standard_normal((ROWS, COLS))),
        "3 bits with zeros": weight_with_levels(rng, ROWS, COLS, 3, 32, zeros=True),
        "rows": weight_with_levels(rng, ROWS, COLS, 2, 128, by_row=True),
        "rows with one scale": weight_with_levels(rng, ROWS, COLS, 2, COLS, by_row=True),
        "2 bits with zeros": weight_with_levels(rng, ROWS, COLS, 2, 32, zeros=True),
        "1 bit": weight_with_levels(rng, ROWS, COLS, 1, 64),
    }


WEIGHTS = weights()


def format_of(weight):
    return KernelFormat.of(padded_int_n(weight)[0].spec)


def multiply(target, kernels, weight, x, schedules=("default",), **options):
    (layout, data), program = padded_int_n(weight), kernels_program(kernels)
    outcome, y = multiply_on(target[1], program, tensor_fields(layout), data, x, schedules, **options)
    assert outcome.status == 0, outcome
    return y[..., : weight.shape[0]], outcome.text


def mean_nmse(y, expected):
    """Each token counts alike, or those with outliers would hide the others' errors."""
    return np.mean([reference.nmse(*token) for token in zip(y, expected[: len(y)], strict=True)])


def usual_kernels(isa):
    """With a fold for each, whether or not it is ever the default."""
    return kernels_for(isa, map(format_of, WEIGHTS.values())).with_microkernels([default_microkernels(isa)[()]])


def test_decoding_prefill_and_panels_with_outliers(isa_and_device):
    isa, x = isa_and_device[0], np.random.default_rng(1).standard_normal((13, COLS))
    x[np.arange(1, 13, 2), [0, 45, 130, 255, 301, 383]] = 40
    for name, weight in WEIGHTS.items():
        ways, expected = ["off", default_microkernels(isa)[()].name], reference.dequantized_matmul(x, weight)
        (batch, on_panels), report = multiply(isa_and_device, usual_kernels(isa), weight, x, ways)
        (few,), (alone,) = (multiply(isa_and_device, usual_kernels(isa), weight, x[:n])[0] for n in (3, 1))
        assert "ran panels of" in report
        np.testing.assert_array_equal(few[:1], alone, name)
        for y in (batch, on_panels, few):
            assert mean_nmse(y, expected) <= MAX_NMSE, name


def test_16_bits_leave_the_levels_unrounded_too(isa_and_device):
    x, tuning = np.random.default_rng(2).standard_normal((3, COLS)), Tuning(table_bits=16)
    tested = [WEIGHTS["nf4"], WEIGHTS["rows"]]
    kernels = kernels_for(isa_and_device[0], map(format_of, tested), tuning)
    for weight in tested:
        (y,), _ = multiply(isa_and_device, kernels, weight, x, tuning=tuning)
        assert reference.nmse(y, reference.dequantized_matmul(x, weight)) < 1e-6


@pytest.mark.parametrize("name", ["nf4", "rows"])
def test_schedules_give_the_same_bits_and_none_overflows(isa_and_device, name):
    """Constant inputs put 127 in every table, and rows of one code look up nothing else."""
    isa, weight = isa_and_device[0], WEIGHTS[name]
    codes, format = weight.codes.copy(), format_of(weight)
    codes[:32] = np.arange(32)[:, None] % 2**weight.bits
    weight = replace(weight, codes=codes)
    x = np.concatenate([np.ones((1, COLS)), -np.ones((1, COLS)), np.random.default_rng(3).standard_normal((3, COLS))])
    schedules = [own for phase in PHASES for own in search_space(isa, format, phase)[-1:]]
    kernels = kernels_for(isa, [format]).with_kernels(checked_kernel(isa, format, own) for own in schedules)
    results, _ = multiply(isa_and_device, kernels, weight, x, ["default", *schedules])
    np.testing.assert_array_equal(results, np.broadcast_to(results[0], results.shape))
    assert mean_nmse(results[0], reference.dequantized_matmul(x, weight)) <= MAX_NMSE
