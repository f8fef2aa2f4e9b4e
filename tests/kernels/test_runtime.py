"""The C runtime: its header, its choice of kernels, and its check of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support import require
from tests.support.machine import BIG, LITTLE
from tests.support.programs import multiply_on, planted_program
from tests.support.weights import random_weight
from tmac_py import reference
from tmac_py.base.resources import KERNELS
from tmac_py.bindings.c_api import tensor_fields
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.codegen.default_table import default_remainder
from tmac_py.codegen.families import checked_kernel
from tmac_py.codegen.kernel_set import Default, KernelSet, kernels_for
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.compiler.programs import kernels_program
from tmac_py.devices.base import Command
from tmac_py.devices.local import Host, Qemu
from tmac_py.devices.select import open_device
from tmac_py.diagnosis.logs import diagnose
from tmac_py.values.isa import AVX2, AVX512, NEON, NEON_DOTPROD, NEON_I8MM
from tmac_py.values.kernel import ALL_FORMATS, KernelFormat
from tmac_py.values.scale_format import SYMMETRIC, WITH_ZEROS
from tmac_py.values.schedule import Schedule
from tmac_py.values.tuning import CoreTuning, TunedSchedule, Tuning

WEIGHT = random_weight(np.random.default_rng(0), 64, 256, 2, 128)
X = np.random.default_rng(1).standard_normal((9, 256), np.float32)
LAYOUT, INT_N = padded_int_n(WEIGHT)
FORMAT = KernelFormat.of(LAYOUT.spec)


def multiply(device, program, **options):
    return multiply_on(device, program, tensor_fields(LAYOUT), INT_N, X, **options)


def test_a_program_that_knows_only_the_header(isa_and_device, tmp_path):
    isa, device = isa_and_device
    kernels = kernels_for(isa, [KernelFormat(2, 64, SYMMETRIC), KernelFormat(4, 128, WITH_ZEROS)])
    inputs = [f"-I{KERNELS / 'include'}", Path(__file__).with_name("library_user.c")]
    inputs += [*objects.kernel_objects([kernels], tmp_path), *objects.runtime_objects(isa, for_program=True)]
    program = toolchain.link(toolchain.static_target(isa), inputs, tmp_path / "user")
    assert device.run(Command([str(program)], 300)).text == f"passed on {isa.name}\n"


def test_one_program_holds_several_instruction_sets_and_picks_at_start():
    require("qemu-aarch64")
    program = kernels_program(*(kernels_for(isa, [FORMAT]) for isa in (NEON, NEON_I8MM, NEON_DOTPROD)))
    for cpu, name in (("cortex-a53", "neon"), ("cortex-a76", "neon-dotprod"), ("max", "neon-i8mm")):
        outcome, (y,) = multiply(Qemu(cpu), program)
        assert f"tmac: {name} kernels" in outcome.text
        assert reference.nmse(y, reference.dequantized_matmul(X, WEIGHT)) < 2e-4


def test_avx512_is_passed_over_on_a_cpu_without_it():
    require("qemu-x86_64")
    device = Host()
    device.launcher = lambda: ["qemu-x86_64", "-cpu", "Haswell-noTSX"]
    outcome, _ = multiply(device, kernels_program(*(kernels_for(isa, [FORMAT]) for isa in (AVX512, AVX2))))
    assert "tmac: avx2 kernels" in outcome.text and outcome.status == 0


def test_a_wrong_remainder_kernel_is_refused(isa_and_device, tmp_path):
    """The defaults take two tiles, so on ARM no sample of 32 * n rows leaves the remainder kernel any work."""
    isa, device = isa_and_device
    remainder = default_remainder(isa)
    two_tiles = [
        checked_kernel(isa, FORMAT, replace(remainder, rows=2 * default_remainder(isa).rows, tokens=t, unroll=1))
        for t in (1, 2, 2, 2)
    ]
    kernels, wrong = KernelSet(isa, (Default((), tuple(two_tiles), 0),)), checked_kernel(isa, FORMAT, remainder)
    fault = diagnose(multiply(device, planted_program(tmp_path, kernels, wrong, ""))[0], "It")
    assert fault.kind == "wrong-kernel" and f"schedule {remainder.code_name} misses" in fault.cause


def test_cores_whose_defaults_are_of_different_families_still_share_one(phone):
    def default(designs, prefill):
        schedules = map(Schedule.parse, ("dot.r8.t1.u2.p0", prefill, "dot.r8.t4.u1.p0", "dot.r8.t2.u1.p0"))
        return Default(designs, tuple(checked_kernel(NEON_DOTPROD, FORMAT, x) for x in schedules), 0)

    kernels = KernelSet(NEON_DOTPROD, (default((LITTLE[:6],), "dot.r8.t4.u1.p0"), default((), "direct.r8.t2.u1.p0")))
    device, program = open_device("android"), kernels_program(kernels)
    (on_little, little), (on_big, big) = (multiply(device, program, threads=1, cpus=[cpu]) for cpu in (0, 3))
    assert f"core {LITTLE} ran prefill" in on_little.text and f"core {BIG} ran prefill" in on_big.text
    np.testing.assert_array_equal(little, big)


def multiply_4_bits(**schedules):
    """With these tuned for the phone's big core."""
    weight = random_weight(np.random.default_rng(0), 32, 256, 4, 128)
    (layout, int_n), x = padded_int_n(weight), np.random.default_rng(1).standard_normal((9, 256))
    tuned = tuple(TunedSchedule(phase, layout.spec, Schedule.parse(text)) for phase, text in schedules.items())
    tuning = Tuning(cores=(CoreTuning(core_id=BIG, isa=NEON_DOTPROD, schedules=tuned),) if tuned else ())
    program = kernels_program(kernels_for(NEON_DOTPROD, [KernelFormat.of(layout.spec)]))
    outcome, y = multiply_on(
        open_device("android"), program, tensor_fields(layout), int_n, x, threads=1, tuning=tuning, cpus=[0]
    )
    assert outcome.status or reference.nmse(y[0], reference.dequantized_matmul(x, weight)) < 2e-4
    return outcome


def test_a_tuned_schedule_decides_the_layout_for_every_core_and_phase(phone):
    assert "with stacked" in multiply_4_bits().text
    on_planes = multiply_4_bits(decode="dot.r8.t1.u2.p0").text
    assert f"core {LITTLE} ran prefill" in on_planes and "with direct" in on_planes and "stacked" not in on_planes
    fault = diagnose(multiply_4_bits(decode="dot.r8.t1.u2.p0", prefill="stacked.r8.t4.u1.p0"), "It")
    assert fault.kind == "kcfg" and "different layouts" in fault.cause


@pytest.mark.parametrize(("cols", "group_size", "zeros"), [(384, 384, 1), (96, 96, 0), (512, 256, 1), (192, 64, 0)])
def test_the_runtime_takes_the_format_that_python_does(cols, group_size, zeros):
    """Other formats could hold these too, and would round differently."""
    weight = random_weight(np.random.default_rng(0), 32, cols, 2, group_size, zeros)
    (layout, int_n), x = padded_int_n(weight), np.random.default_rng(1).standard_normal((1, cols))
    programs = (kernels_program(kernels_for(host_isa(), x)) for x in (ALL_FORMATS, [KernelFormat.of(layout.spec)]))
    among_all, alone = (multiply_on(Host(), program, tensor_fields(layout), int_n, x)[1] for program in programs)
    assert among_all.size and np.array_equal(among_all, alone)
