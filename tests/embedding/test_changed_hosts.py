"""The plug-in in builds of ggml whose insides have been changed, as a later release might change them."""

import os
import shutil
import subprocess
from pathlib import Path

import cmake
import ninja
import pytest

from tests.support import require
from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_contents
from tmac_py.llama.source import COMMIT, llama_source

CMAKE = Path(cmake.CMAKE_BIN_DIR, "cmake")
PROGRAM = Path(__file__).with_name("small_host.c")
PROJECT = f"""cmake_minimum_required(VERSION 3.21)
project(host C CXX)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${{CMAKE_BINARY_DIR}}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${{CMAKE_BINARY_DIR}}/bin)
add_subdirectory(ggml)
add_executable(host {PROGRAM.name})
target_link_libraries(host ggml)
"""
SINKS = "void ggml_flash_attn_ext_add_sinks(\n        struct ggml_tensor * a,\n        struct ggml_tensor * sinks) {"
ATTENTION = "forward_flash_attn_ext(\n        const ggml_compute_params * params,\n        ggml_tensor * dst) {"
CHANGES = {
    "none": ("src/ggml.c", SINKS, ""),
    "sinks": ("src/ggml-cpu/ops.cpp", ATTENTION, "dst->src[4] = nullptr;"),
    "crash": ("src/ggml.c", SINKS, 'GGML_ABORT("changed");'),
    "virtual": ("src/ggml-cpu/traits.h", "virtual ~tensor_traits();", "virtual int rank() { return 0; }"),
    "threads": ("src/ggml-cpu/ggml-cpu-impl.h", "void * wdata;", "long : 64;"),
    "tensor": ("include/ggml.h", "int32_t flags;", "long : 64; long : 64;"),
}
"""The file, a line, and what is put after it. New members have no names, so that initialisers skip them."""


def build_hosts(folder):
    tree = folder / "tree"
    shutil.copytree(llama_source() / "ggml", tree / "ggml")
    shutil.copy(PROGRAM, tree)
    (tree / "CMakeLists.txt").write_text(PROJECT)
    off = [
        f"-DGGML_{name}=OFF"
        for name in ("NATIVE", "OPENMP", "CPU_REPACK", "CCACHE", "SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")
    ]
    tools = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR, 'ninja')}", "-DCMAKE_BUILD_TYPE=None"]
    subprocess.run([CMAKE, "-S", tree, "-B", tree / "build", "-DBUILD_SHARED_LIBS=ON", *tools, *off], check=True)
    for name, (file, line, addition) in CHANGES.items():
        text = (path := tree / "ggml" / file).read_text()
        assert text.count(line) == 1, name
        path.write_text(text.replace(line, line + addition))
        subprocess.run([CMAKE, "--build", tree / "build", "-j2"], check=True)
        shutil.copytree(tree / "build/bin", folder / name, symlinks=True)
        path.write_text(text)
    shutil.rmtree(tree)


def run_host(change, plugin):
    """The buffer type that it chose, and the log."""
    require("gcc", "g++")
    hosts = cache.entry(
        f"programs/changed-hosts-{digest(COMMIT, PROJECT, CHANGES, digest_contents([PROGRAM]))}", build_hosts
    )
    environment = {**os.environ, "GGML_BACKEND_PATH": str(plugin)}
    result = subprocess.run([hosts / change / "host"], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    buffer_type, error = result.stdout.split()
    assert float(error) < 2e-4
    return buffer_type, result.stderr


def test_the_unchanged_host_is_joined(plugin):
    buffer_type, log = run_host("none", plugin)
    assert buffer_type == "CPU_TMAC" and "kernels ran 1 products" in log and "warning" not in log


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("tensor", "tensors are not"),
        ("threads", "threads are not"),
        ("virtual", "buffer types are not"),
        ("crash", "crashed"),
    ],
)
def test_a_changed_host_is_declined_and_still_answers(change, why, plugin):
    buffer_type, log = run_host(change, plugin)
    assert buffer_type == "CPU" and why in log and log.count("so the plug-in stays out") == 1


def test_changed_attention_alone_is_left_to_the_host(plugin):
    buffer_type, log = run_host("sinks", plugin)
    assert buffer_type == "CPU_TMAC" and "attention is not as tmac knows" in log
