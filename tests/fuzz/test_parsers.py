"""The parsers that tmac wrote, on damaged input. The C ones run under sanitizers."""

import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import require
from tmac_py import TmacError
from tmac_py.base.resources import KERNELS
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.objects import INCLUDES, runtime_sources
from tmac_py.compiler.programs import helper_program
from tmac_py.compiler.registry import registry_source
from tmac_py.diagnosis.doctor import examine
from tmac_py.diagnosis.target import Target
from tmac_py.formats.container import PendingTensor
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import write_int_n
from tmac_py.llama_build import overlay
from tmac_py.llama_build.source import llama_source
from tmac_py.values.isa import AVX2, AVX512, NEON
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import Layout
from tmac_py.values.specs import WeightSpec

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
LAYOUT = Layout(WeightSpec(rows=48, cols=192, bits=2, group_size=64, zeros=True), 32, 8)
KCFG = Kcfg.of_layouts([LAYOUT]).text() + "[tmac]\nversion = 1\n"
DAMAGE = st.lists(st.tuples(st.integers(0, 1 << 16), st.integers(0, 255)), min_size=1, max_size=4)


def fuzz(folder, sources, flags, seed, rounds):
    require("gcc", "g++")
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-w", *INCLUDES]
    unused = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections,--unresolved-symbols=ignore-all", "-no-pie"]
    subprocess.run(
        ["gcc", *sanitizers, *unused, *flags, *sources, "-lstdc++", "-lm", "-o", folder / "fuzz"], check=True
    )
    environment = {**os.environ, "ASAN_OPTIONS": "allocator_may_return_null=1:detect_leaks=0"}
    command = ["setarch", "-R", folder / "fuzz", seed, folder / "mutant", str(rounds)]  # old ASan needs fixed addresses
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
    assert result.returncode == 0, result.stderr[-4000:]
    assert min(map(int, result.stdout.split())) > rounds / 20  # both outcomes were reached often


def test_the_c_kcfg_reader_and_the_repacking(tmp_path):
    (tmp_path / "seed").write_text(KCFG)
    format = KernelFormat.of(LAYOUT.spec)
    (tmp_path / "registry.c").write_text(registry_source([kernels_for(isa, [format]) for isa in (AVX512, AVX2, NEON)]))
    fuzz(
        tmp_path,
        [HERE / "fuzz_kcfg.c", tmp_path / "registry.c", *runtime_sources()],
        ["-O1"],
        tmp_path / "seed",
        10000,
    )


def small_gguf(path):
    layouts = {"a": LAYOUT, "b": replace(LAYOUT, inputs=100)}
    tensors = [
        PendingTensor(name, (48, x.width), 0, x.nbytes, lambda x=x: [np.zeros(x.nbytes, "u1")])
        for name, x in layouts.items()
    ]
    write_int_n(path, {"general.architecture": GGUFValue("llama", GGUFValueType.STRING)}, tensors, layouts)
    return path


def test_the_c_reader_of_metadata(tmp_path):
    (tmp_path / "seed").write_bytes(small_gguf(tmp_path / "whole").read_bytes()[:640])
    ggml, patched = llama_source() / "ggml", overlay.patched_files(llama_source())
    for header in [*ggml.glob("include/*.h"), *ggml.glob("src/*.h")]:
        shutil.copy(header, tmp_path)
    for name in ("include/ggml.h", "src/ggml.c", "src/gguf.cpp"):
        (tmp_path / Path(name).name).write_text(patched[f"ggml/{name}"])
    (tmp_path / "ggml-version.h").write_text("#define GGML_VERSION_MAJOR 1\n")
    sources = [HERE / "fuzz_gguf.cpp", KERNELS / "overlay/file_reader.cpp", tmp_path / "ggml.c", tmp_path / "gguf.cpp"]
    flags = [
        f"-I{tmp_path}",
        *(f"-I{KERNELS / name}" for name in ("overlay", "ggml")),
        "-D_GNU_SOURCE=",
        '-DGGML_VERSION=""',
        '-DGGML_COMMIT=""',
    ]
    flags += ["-fno-sanitize=enum"]  # ggml reads a number into an enum before it checks the range
    fuzz(
        tmp_path,
        [*sources, *runtime_sources(), KERNELS / "ggml/session.c", KERNELS / "ggml/record.c"],
        flags,
        tmp_path / "seed",
        10000,
    )


def damaged(content, damage, path):
    content = bytearray(content)
    for at, value in damage:
        content[at % min(len(content), 4096)] = value
    path.write_bytes(content)
    return path


@settings(max_examples=500)
@given(DAMAGE, st.sampled_from(["kcfg.ini", "model.gguf", "model.pte", "program", "dialog.json"]))
def test_the_doctor_survives_any_damage(tmp_path_factory, damage, name):
    folder = tmp_path_factory.getbasetemp()
    seeds = {
        "kcfg.ini": lambda: KCFG.encode(),
        "model.gguf": lambda: small_gguf(folder / "seed.gguf").read_bytes(),
        "model.pte": (HERE.parent / "diagnosis/hybrid.pte").read_bytes,
        "program": helper_program("probe", "aarch64").read_bytes,
        "dialog.json": (HERE.parent / "diagnosis/dialog.json").read_bytes,
    }
    with suppress(TmacError):
        found = examine(
            [damaged(seeds[name](), damage, folder / name)], Target.of_soc("SM8650"), "--eval_mode 1", 16, None
        )
        assert all(finding.summary for finding in found.findings)
