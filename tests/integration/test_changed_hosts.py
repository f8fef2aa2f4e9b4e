"""Builds of ggml whose insides have been changed, as a later release or another project might change them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import cmake
import ninja
import pytest

from tests.support import require, tmac
from tests.support.stock import all_on_tmac
from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_contents
from tmac_py.llama_build.source import COMMIT, llama_source

pytestmark = pytest.mark.slow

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
AMX = """
struct unit : ggml::cpu::extra_buffer_type {
    bool supports_op(ggml_backend_dev_t, const ggml_tensor *op) override { return op->op == GGML_OP_MUL_MAT; }
    ggml::cpu::tensor_traits *get_tensor_traits(const ggml_tensor *) override { return nullptr; }
};
static ggml_backend_buffer_type amx = *ggml_backend_cpu_buffer_type();
amx.iface.get_name = [](ggml_backend_buffer_type_t) { return "AMX"; };
amx.context = new unit;
bufts.push_back(&amx);
"""
CHANGES = {
    "none": ("src/ggml.c", SINKS, ""),
    "sinks": ("src/ggml-cpu/ops.cpp", ATTENTION, "dst->src[4] = nullptr;"),
    "crash": ("src/ggml.c", SINKS, 'GGML_ABORT("changed");'),
    "amx": ("src/ggml-cpu/ggml-cpu.cpp", "std::vector<ggml_backend_buffer_type_t> bufts;", AMX),
    "virtual": ("src/ggml-cpu/traits.h", "virtual ~tensor_traits();", "virtual int rank() { return 0; }"),
    "threads": ("src/ggml-cpu/ggml-cpu-impl.h", "void * wdata;", "long : 64;"),
    "tensor": ("include/ggml.h", "int32_t flags;", "long : 64; long : 64;"),
}
"""The file, a line, and what is put after it. New members have no names, so that initialisers skip them."""


def configure(tree, *flags):
    features = ("NATIVE", "OPENMP", "CPU_REPACK", "CCACHE", "SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")
    tools = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR, 'ninja')}", "-DCMAKE_BUILD_TYPE=None"]
    off = [f"-DGGML_{name}=OFF" for name in features]
    subprocess.run([CMAKE, "-S", tree, "-B", tree / "build", *tools, *off, *flags], check=True)


def build_hosts(folder):
    tree = folder / "tree"
    shutil.copytree(llama_source() / "ggml", tree / "ggml")
    shutil.copy(PROGRAM, tree)
    (tree / "CMakeLists.txt").write_text(PROJECT)
    configure(tree, "-DBUILD_SHARED_LIBS=ON")
    for name, (file, line, addition) in CHANGES.items():
        text = (path := tree / "ggml" / file).read_text()
        assert text.count(line) == 1, name
        path.write_text(text.replace(line, line + addition))
        subprocess.run([CMAKE, "--build", tree / "build", "-j2"], check=True)
        shutil.copytree(tree / "build/bin", folder / name, symlinks=True)
        path.write_text(text)
    shutil.rmtree(tree)


def run_host(change, plugin, **variables):
    """The buffer type that it chose, and the log."""
    require("gcc", "g++")
    hosts = cache.entry(
        f"programs/changed-hosts-{digest(COMMIT, PROJECT, CHANGES, digest_contents([PROGRAM]))}", build_hosts
    )
    environment = {**os.environ, "GGML_BACKEND_PATH": str(plugin), **variables}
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


def test_a_matrix_units_kernels_keep_their_tensors_unless_the_kcfg_takes_them(plugin, tmp_path):
    """The unit is a stand-in, so that any CPU will do."""
    buffer_type, log = run_host("amx", plugin)
    assert buffer_type == "AMX" and "Q4_0 tensors stay on this llama.cpp's AMX kernels" in log
    assert run_host("amx", plugin, **all_on_tmac(tmp_path))[0] == "CPU_TMAC"


def prefixed(text):
    return re.sub(r"(?<![A-Za-z0-9])ggml_", "lm_ggml_", text)


def build_prefixed_ggml(folder):
    shutil.copytree(llama_source() / "ggml", folder / "ggml")
    for path in (x for x in folder.rglob("*") if x.suffix in (".c", ".cpp", ".h")):
        path.write_text(prefixed(path.read_text()))
    (folder / "CMakeLists.txt").write_text(PROJECT.partition("add_executable")[0])
    configure(folder, "-DBUILD_SHARED_LIBS=OFF")
    subprocess.run([CMAKE, "--build", folder / "build", "-j2"], check=True)


def test_the_library_joins_a_static_ggml_whose_names_have_a_prefix(tmp_path):
    """As llama.rn's have."""
    require("gcc", "g++")
    ggml = cache.entry(f"programs/prefixed-ggml-{digest(COMMIT, PROJECT)}", build_prefixed_ggml)
    tmac("library", "--target", "host", "-o", tmp_path / "tmac")
    source = prefixed(PROGRAM.read_text()).replace("lm_ggml_backend_load_all()", "tmac_add_to_ggml(NULL, NULL)")
    (tmp_path / "host.c").write_text(f'#include "tmac_ggml.h"\n{source}')
    archives = " ".join(f'"{ggml}/build/ggml/src/lib{name}.a"' for name in ("ggml", "ggml-cpu", "ggml-base"))
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.21)
project(host C CXX)
find_package(tmac REQUIRED)
target_include_directories(tmac_ggml PUBLIC "{ggml}/ggml/include")
target_compile_definitions(tmac_ggml PRIVATE TMAC_GGML_PREFIX=lm_)
target_link_libraries(tmac_ggml PUBLIC {archives})
add_executable(host host.c)
target_link_libraries(host tmac::ggml)
""")
    configure(tmp_path, f"-Dtmac_DIR={tmp_path}/tmac/lib/cmake/tmac")
    subprocess.run([CMAKE, "--build", tmp_path / "build", "-j2"], check=True)
    result = subprocess.run([tmp_path / "build/host"], capture_output=True, text=True, check=True)
    buffer_type, error = result.stdout.split()
    assert buffer_type == "CPU_TMAC" and float(error) < 2e-4 and "tmac" not in result.stderr  # it was given no log
