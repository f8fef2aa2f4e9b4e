"""C and Python both read kcfg and /proc/cpuinfo. On any text they must agree."""

import ctypes
from ctypes import c_char_p, c_int, c_int32, c_void_p
from itertools import product
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import shared_files
from tmac_py import TmacError
from tmac_py.bindings.c_api import Error, tensor_fields
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.formats.cpuinfo import parse_cpu
from tmac_py.formats.kcfg import Kcfg
from tmac_py.values.block_types import GGML_TYPES, GRID_TYPES
from tmac_py.values.layout import Layout
from tmac_py.values.specs import WeightSpec

LAYOUT = Layout(WeightSpec(rows=64, cols=128, bits=2, group_size=64, zeros=True), 128, 16)
TILING = Kcfg.of_layouts([LAYOUT]).text()
SPACES = st.text(
    [chr(code) for code in range(0x3001) if chr(code).isspace() and chr(code) not in "\r\n"] + ["\u200b"], max_size=2
)
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])
SECTIONS = ["tmac", "TMAC", "Tmac", "tmac.core.41-d05-2", "tmac.core.GenuineIntel-6-85", "TMAC.core.x", "tmac.CORE.x"]
SECTIONS += ["tmacs", "TMACS", "notes", "", "qgemm_lut_x", "qgemm_lut_X", "QGEMM_LUT_x", "é"]
KEYS = ["table_bits", "TABLE_BITS", "version", "isa", "Isa", "name", "", "É", "é", "\u212afactor"]
KEYS += ["table-bits", "tabel_bits", "kernels.q40", "kernels.q4_0", "kernel", "cpu", "cores", "decod.m1", "kernels.m1"]
KEYS += ["panels", "panel"]
VALUES = ["tmac", "8", "16", "1", "2", "", "a b", "a=b", "é", '"16"', "16 # why", "16;"]
ARM_KEYS, X86_KEYS = ["CPU implementer", "CPU part", "CPU variant"], ["vendor_id", "cpu family", "model", "model name"]


def spaced(*parts):
    return st.tuples(*(x for part in parts for x in (SPACES, part)), SPACES, LINE_ENDS).map("".join)


KCFG_LINES = st.one_of(
    spaced(st.just("["), st.sampled_from(SECTIONS), st.just("]")),
    *[spaced(st.sampled_from(KEYS), st.sampled_from("=:"), st.sampled_from(VALUES)) for _ in range(2)],
    spaced(st.sampled_from(["", "# note", "; [TMAC]", "", "stray", "["])),
)
CPUINFO_LINES = st.one_of(
    spaced(
        st.sampled_from(["processor", "processor", "Processor"]),
        st.just(":"),
        st.sampled_from([*"0123", "AArch64", ""]),
    ),
    spaced(
        st.sampled_from(ARM_KEYS), st.just(":"), st.sampled_from(["0x41", "0xd05", "0xD0B", "7", "0x", "-1", "1_0", ""])
    ),
    spaced(st.sampled_from(X86_KEYS), st.just(":"), st.sampled_from(["GenuineIntel", "Shanghai 2", "6", "85", ""])),
    st.sampled_from(
        ["\n", "CPU implementer\t: 0x51\nCPU variant\t: 0x1\nCPU part\t: 0x803\n", "vendor_id: A\ncpu family: 1\n"]
    ),
)


@pytest.fixture(scope="module")
def c(tmp_path_factory):
    isa, source = host_isa(), Path(__file__).with_name("readers.c")
    inputs = ["-shared", "-fPIC", *objects.INCLUDES, source, *objects.runtime_objects(isa, for_program=False)]
    library = ctypes.CDLL(toolchain.link(toolchain.library_target(isa), inputs, tmp_path_factory.mktemp("c") / "c.so"))
    library.core_id.restype, library.core_id.argtypes = c_char_p, [c_char_p, c_int]
    library.load_kcfg.restype = c_void_p
    library.tmac_kcfg_get.restype, library.tmac_kcfg_get.argtypes = c_char_p, [c_void_p, c_char_p, c_char_p]
    return library


@settings(max_examples=1500)
@given(st.sampled_from(["", "\ufeff"]), SPACES, st.lists(KCFG_LINES, max_size=5))
@example("", "", ["[TMAC]\n", "table_bits = 16\n"])
@example("", "\u00a0", ["[tmac]\u00a0\n", "table_bits\u00a0=\u00a016\n"])
def test_kcfg(c, tmp_path_factory, mark, space, lines):
    path, error = tmp_path_factory.getbasetemp() / "both.ini", Error()
    path.write_bytes((mark + TILING.replace(" ", space.replace("\u200b", "")) + "".join(lines)).encode())
    in_c = c_void_p(c.load_kcfg(bytes(path), ctypes.byref(error)))
    said = error.cause.decode(errors="replace").lower()
    try:
        kcfg = Kcfg.read(path)
    except TmacError as refusal:
        assert not in_c and refusal.kind == "kcfg" and refusal.cause.lower()[:12] == said[:12]
        return
    assert in_c, error.cause
    for section, key in product([*SECTIONS, *kcfg.sections], [*KEYS, *(x for y in kcfg.sections.values() for x in y)]):
        value = c.tmac_kcfg_get(in_c, section.encode(), key.encode())
        assert kcfg.sections.get(section, {}).get(key) == (value if value is None else value.decode())
    tensor = (c_int32 * 9)(0, 64, 128, 2)
    assert c.tmac_kcfg_tiling(in_c, tensor, None) == 0 and tuple(tensor) == tensor_fields(kcfg.layout_for(64, 128, 2))
    assert c.tmac_kcfg_table_bits(in_c) == int(kcfg.sections.get("tmac", {}).get("table_bits", 8))
    c.tmac_kcfg_free(in_c)


def test_a_kcfg_can_name_every_block_type(c, tmp_path):
    lines = [f"kernels.{name.lower()} = ggml" for name in GGML_TYPES | GRID_TYPES]
    (path := tmp_path / "kcfg.ini").write_text("\n".join(["[tmac]", *lines]))
    assert len(Kcfg.read(path).sections["tmac"]) == len(lines)
    in_c = c_void_p(c.load_kcfg(bytes(path), ctypes.byref(error := Error())))
    assert in_c, error.cause
    c.tmac_kcfg_free(in_c)


def agreed_ids(c, cpuinfo):
    cpu = parse_cpu(cpuinfo, {})
    ids = {number: cpu.core_id_of(number) for number in cpu.cpus}
    assert {number: c.core_id(ctypes.create_string_buffer(cpuinfo.encode()), number).decode() for number in ids} == ids
    return ids


@settings(max_examples=1000)
@given(st.lists(CPUINFO_LINES, max_size=12), st.integers(0, 12))
def test_cpuinfo(c, lines, at):
    assert 0 in agreed_ids(c, "".join([*lines[:at], "processor\t: 0\n", *lines[at:]]))


def test_a_cpuinfo_with_one_trailing_description(c):
    cores = "".join(f"processor\t: {cpu}\n" for cpu in range(4))
    cpuinfo = f"Processor\t: AArch64\n{cores}CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: 0xd03\n"
    assert agreed_ids(c, cpuinfo) == dict.fromkeys(range(4), "41-d03-0")


@pytest.mark.parametrize("path", shared_files("field/devices/*/cpuinfo.txt"))
def test_real_devices(c, path):
    assert "unknown" not in agreed_ids(c, path.read_text()).values()
