"""The hot loops of the default schedules, read from their assembly."""

import re
from collections import Counter

import pytest

from tests.support import require
from tmac_py.codegen.assembly_loops import group_trace, spill_share
from tmac_py.codegen.compile import compile_function
from tmac_py.codegen.cycle_model import modelled_cycles
from tmac_py.codegen.defaults import default_schedule
from tmac_py.codegen.families import checked_kernel
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.codegen.panels.microkernel_choice import default_microkernels
from tmac_py.values.block_types import GGML_TYPES
from tmac_py.values.isa import ISAS
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.panels import KBlocking, PanelProduct
from tmac_py.values.scale_format import WITH_ZEROS
from tmac_py.values.schedule import Schedule
from tmac_py.values.variants import Family

N1, V2, A55 = "41-d0c-3", "41-d4f-0", "41-d05-2"
MAX_SPILL_SHARE = {"aarch64": 0, "x86_64": 0.03}  # with 16 registers, a sum or two of AVX2 may live on the stack
ONE_LANE = re.compile(r"^(umov|smov|ldr[sb]*b|fmov w|mov v\d+\.[bh]\[|vpextr|vpinsr|movz?s?b|bl |call)")


def max_spill_share(isa, schedule):
    """In narrow vectors, two tiles of bytes spill. One tile would not, but gives memory only one stream."""
    of_bytes = {"avx2": 0.1, "avx512-novbmi": 0.04, "neon": 0.03} if schedule.family is Family.BYTES else {}
    return of_bytes.get(isa.name, MAX_SPILL_SHARE[isa.arch])


def assembly_of(isa, format, schedule):
    kernel = checked_kernel(isa, format, schedule)
    return compile_function(isa, kernel).inspect_source("s"), kernel


@pytest.mark.parametrize("bits", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ISAS)
def test_defaults_stay_in_vectors_and_in_registers(name, bits):
    isa, format = ISAS[name], KernelFormat(bits, 128, WITH_ZEROS)
    for schedule in {kernel.schedule for default in kernels_for(isa, [format]).defaults for kernel in default.kernels}:
        assembly, kernel = assembly_of(isa, format, schedule)
        trace = group_trace(assembly, isa, kernel)
        assert not list(filter(ONE_LANE.match, trace)), schedule
        if schedule.family is Family.TABLES:  # one lookup for each vector of nibbles, and no more
            lookups = sum(Counter(line.split()[0] for line in trace)[word] for word in ("tbl", "vpshufb", "vpermb"))
            assert lookups == schedule.rows * schedule.tokens * 128 * bits // 4 // isa.vector_bytes, schedule
        assert spill_share(assembly, schedule) <= max_spill_share(isa, schedule), schedule


@pytest.mark.parametrize("kind", ["Q5_K", "Q6_K", "Q8_0", "IQ4_XS", "MXFP4"])
@pytest.mark.parametrize("name", ISAS)
def test_bytes_decode_in_vectors_and_in_registers(name, kind):
    isa, format = ISAS[name], KernelFormat.of_source(GGML_TYPES[kind])
    assembly, kernel = assembly_of(isa, format, default_schedule(isa, format, "decode"))
    assert not list(filter(ONE_LANE.match, group_trace(assembly, isa, kernel)))
    assert spill_share(assembly, kernel.schedule) <= max_spill_share(isa, kernel.schedule)


@pytest.mark.parametrize("k_blocking", KBlocking)
@pytest.mark.parametrize("name", ISAS)
def test_microkernels_keep_their_sums_in_registers(name, k_blocking):
    for kernel in default_microkernels(ISAS[name]).values():
        assert not spill_share(compile_function(ISAS[name], PanelProduct(kernel, k_blocking)).inspect_source("s")), (
            kernel
        )


def test_the_guard_sees_a_kernel_that_spills():
    assembly, kernel = assembly_of(
        ISAS["neon-dotprod"], KernelFormat(4, 128, WITH_ZEROS), Schedule.parse("dot.r32.t4.u2.p0")
    )
    assert spill_share(assembly, kernel.schedule) > 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("core_id", "model", "limits"),
    [
        (N1, "neoverse-n1", {2: 3.8, 4: 4.1}),
        (V2, "neoverse-v2", {2: 1.9, 4: 2.1}),
        (A55, "cortex-a55", {2: 12, 4: 14.3}),
    ],
)
@pytest.mark.parametrize("bits", [2, 4])
def test_modelled_cycles_of_decoding(core_id, model, limits, bits):
    require("llvm-mca-19")
    isa, format, limit = ISAS["neon-dotprod"], KernelFormat(bits, 128, WITH_ZEROS), limits[bits]
    assembly, kernel = assembly_of(isa, format, default_schedule(isa, format, "decode", core_id))
    assert limit / 2 < modelled_cycles(assembly, isa, kernel, [model])[0] <= limit
