"""`tmac library`, through its CMake package and its examples. With no NDK at hand, musl stands in for bionic."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import cmake
import ninja
import pytest
from elftools.elf.elffile import ELFFile

from tests.support import require, tmac, tmac_error
from tests.support.android import injection, plain_program, stand_in_options
from tests.support.hosts import conda_prefix
from tmac_py.base import cache
from tmac_py.base.digests import digest
from tmac_py.base.files import write_if_changed
from tmac_py.compiler import cmake as zig_cmake
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.devices.base import Command
from tmac_py.devices.local import Qemu
from tmac_py.llama_build import overlay
from tmac_py.llama_build.programs import GGML_OPTIONS
from tmac_py.llama_build.source import COMMIT, llama_source

pytestmark = pytest.mark.slow

CMAKE, ARM = Path(cmake.CMAKE_BIN_DIR, "cmake"), "aarch64-linux-musl"
# Each is relative to the program counter, or goes through the GOT, but for whole addresses in writable data.
POSITION_INDEPENDENT = re.compile(
    r"R_AARCH64_(CALL26|JUMP26|ADR_PREL_PG_HI21|\w+_ABS_LO12_NC|ADR_GOT_PAGE|LD64_GOT_LO12_NC|PREL\d+)"
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    @functools.cache
    def write(target):
        folder = tmp_path_factory.mktemp("library") / "tmac's library"
        assert tmac("library", "--target", target, "-o", folder, "--patch").stdout == f"{folder}\n"
        return folder

    return write


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def package(folder):
    return {"tmac_DIR": str(folder / "lib/cmake/tmac")}


def build_for_arm(project, tree, folder, goal):
    with cache.locked(tree) as lock:
        options = package(folder) | {"CMAKE_DISABLE_FIND_PACKAGE_llama": "ON", "ANDROID": "ON"}
        return zig_cmake.build(project, tree, lock, ARM, options, [goal], "Building") / goal


def test_one_arm_archive_serves_every_core(library, tmp_path):
    require("qemu-aarch64")
    program = build_for_arm(library("android") / "examples", tmp_path / "tree", library("android"), "multiply")
    for cpu, isa in (("cortex-a53", "neon"), ("cortex-a76", "neon-dotprod"), ("max", "neon-i8mm")):
        outcome = Qemu(cpu).run(Command([str(program)], 300))
        assert outcome.status == 0 and f"{isa}, a batch of 9" in outcome.text


def test_the_android_archive_suits_bionic(library, tmp_path):
    require("ar", "llvm-objdump-19")
    archive, defined, imported = library("android") / "lib/libtmac.a", set(), set()
    toolchain.run_zig(
        ["cc", "-target", ARM, "-r", "-nostdlib", "-Wl,--whole-archive", archive, "-o", "all.o"], tmp_path
    )
    with (tmp_path / "all.o").open("rb") as file:
        elf = ELFFile(file)
        for symbol in elf.get_section_by_name(".symtab").iter_symbols():
            (imported if symbol["st_shndx"] == "SHN_UNDEF" else defined).add(symbol.name)
            assert symbol["st_info"]["type"] != "STT_TLS"
    sections = run("llvm-objdump-19", "-r", tmp_path / "all.o").stdout.split("RELOCATION RECORDS FOR [")[1:]
    assert sections
    for section in (x for x in sections if not x.startswith(".debug")):
        for kind in set(re.findall(r"R_AARCH64_\w+", section)):
            assert POSITION_INDEPENDENT.fullmatch(kind) or (section.startswith(".data") and kind == "R_AARCH64_ABS64")
    listed = set(re.sub("#.*", "", (library("android") / "lib/imports.txt").read_text()).split())
    assert imported - {""} <= listed and not {"exit", "_exit", "abort", "fprintf", "printf", "puts", "stderr"} & listed
    assert "tmac_neon_i8mm" in str(defined)
    code = run("llvm-objdump-19", "-d", "--no-show-raw-insn", "--mattr=+all", archive).stdout
    assert "smmla" in code and not re.search(r"\b[xw]18\b|tpidr_el0", code)


def test_it_links_into_an_apps_shared_library_with_16_kb_pages(library, tmp_path):
    shutil.copy(library("android") / "examples/multiply.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(app C)\nfind_package(tmac REQUIRED)\n"
        "add_library(app SHARED multiply.c)\ntarget_link_libraries(app PRIVATE tmac::tmac -Wl,-z,defs)\n"
    )
    with build_for_arm(tmp_path, tmp_path / "tree", library("android"), "libapp.so").open("rb") as file:
        elf = ELFFile(file)
        assert {segment["p_align"] for segment in elf.iter_segments("PT_LOAD")} == {16384}
        assert not list(elf.get_section_by_name(".dynamic").iter_tags("DT_TEXTREL"))


def configure(folder, build, *flags):
    tools = [
        "-GNinja",
        f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR, 'ninja')}",
        f"-Dtmac_DIR={package(folder)['tmac_DIR']}",
    ]
    return subprocess.run(
        [CMAKE, "-S", folder / "examples", "-B", build, *tools, *flags], capture_output=True, text=True
    )


def test_the_c_example_with_the_systems_compiler(library, tmp_path):
    require("gcc", "g++")
    assert configure(library("host"), tmp_path, "-DCMAKE_C_FLAGS=-Wall -Werror").returncode == 0
    run(CMAKE, "--build", tmp_path, "--target", "multiply")
    assert f"{host_isa().name}, a batch of 9" in run(tmp_path / "multiply").stdout
    other = "linux-x86_64" if host_isa().arch == "aarch64" else "android"
    assert "another --target" in " ".join(configure(library(other), tmp_path / "other").stderr.split())


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_c_example_under_sanitizers(library, sanitizers, tmp_path):
    """The runtime is compiled anew, since a sanitizer sees only such code. The archive gives the generated kernels."""
    require("gcc")
    sources = [
        library("host") / "examples/multiply.c",
        *objects.runtime_sources(),
        library("host") / "lib/libtmac.a",
    ]
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-w", *objects.INCLUDES]
    run("gcc", *flags, *sources, "-lm", "-o", tmp_path / "multiply")
    assert run("setarch", "-R", tmp_path / "multiply").stderr == ""  # old sanitizers need fixed addresses


@pytest.mark.parametrize("flags", ["", "-DGGML_BACKEND_DL"], ids=["linked", "found by name"])
@pytest.mark.conda
def test_one_call_adds_the_kernels_to_an_installed_llama_cpp(library, real_q4_0, flags, tmp_path):
    links = "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined"
    configured = configure(
        library("host"), tmp_path, f"-DCMAKE_PREFIX_PATH={conda_prefix()}", links, f"-DCMAKE_CXX_FLAGS={flags}"
    )
    assert configured.returncode == 0, configured.stderr
    run(CMAKE, "--build", tmp_path, "--target", "generate")
    answer = run(tmp_path / "generate", real_q4_0, "1, 2, 3, 4, 5,")
    assert answer.stdout.startswith(" 6, 7, 8") and "tmac: 210 Q4_0 tensors are on" in answer.stderr


APP = """cmake_minimum_required(VERSION 3.21)
project(app C CXX)
add_subdirectory(../llama.cpp llama.cpp EXCLUDE_FROM_ALL)
add_executable(generate generate.cpp)
target_link_libraries(generate llama)
"""


def test_one_argument_adds_the_kernels_to_an_app_and_with_the_patch_it_opens_int_n(library, tiny, tmp_path):
    """The tree is kept, and touched only where it differs, so that llama.cpp is compiled once."""
    require("git")
    shutil.copytree(llama_source(), tmp_path / "llama.cpp", ignore=shutil.ignore_patterns(".git"))
    run(
        "git",
        "apply",
        library("host") / "llama.cpp.patch",
        cwd=tmp_path / "llama.cpp",
    )
    shutil.copytree(library("host"), tmp_path / "tmac")
    write_if_changed(tmp_path / "app/CMakeLists.txt", APP.encode())
    write_if_changed(tmp_path / "app/generate.cpp", plain_program().encode())
    tree, target = cache.root() / "work" / f"app-{digest(COMMIT, APP)}", toolchain.static_target(host_isa())
    with cache.locked(tree) as lock:
        for path in overlay.source_files(tmp_path):
            write_if_changed(tree / path.relative_to(tmp_path), path.read_bytes())
        options = GGML_OPTIONS | stand_in_options(tree / "ndk", target) | injection(tree / "tmac")
        built = zig_cmake.build(tree / "app", tree, lock, target, options, ["generate"], "Building")
        answer = run(built / "generate", shutil.copy(tiny, tmp_path), "a name")
    assert "I/tmac: tmac: 14 INT_N tensors are on" in answer.stderr and (tmp_path / f"{tiny.name}.repacked").exists()
    assert (
        answer.stdout.strip()
        and answer.stdout.strip() == tmac("run", tiny, "--raw", "-p", "a name", "-n", 16).stdout.strip()
    )


def test_the_argument_leaves_another_abi_alone_and_refuses_a_project_without_llama_cpp(library, tmp_path):
    require("gcc", "g++")
    (tmp_path / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.21)\nproject(app CXX)\n")

    def configured(target):
        flags = [f"-D{key}={value}" for key, value in injection(library(target)).items()]
        result = subprocess.run(
            [CMAKE, "-S", tmp_path, "-B", tmp_path / target, *flags], capture_output=True, text=True
        )
        return result.returncode, " ".join(result.stderr.split())

    status, said = configured("linux-x86_64" if host_isa().arch == "aarch64" else "android")
    assert status == 0 and "runs on llama.cpp's own kernels" in said
    status, said = configured("host")
    assert status == 1 and "rnllamaBuildFromSource=true" in said


def test_the_schedules_of_several_kcfgs_are_built_in(tmp_path):
    shape = "decode.m200_k256_q4_0"
    for name, core, schedule in (("a", "41-d0b-4", "dot.r8.t1.u1.p64"), ("b", "41-d05-2", "stacked.r8.t1.u1.p64")):
        (tmp_path / name).write_text(
            f"[tmac]\ncpus = 7\n[tmac.core.{core}]\nisa = neon-dotprod\n{shape} = {schedule}\n"
        )
    command = ["library", "-o", tmp_path / "out", "--kcfg", tmp_path / "a", "--kcfg", tmp_path / "b", "--target"]
    tmac(*command, "linux-arm64")
    content = (tmp_path / "out/lib/libtmac.a").read_bytes()
    assert b"[tmac.core.41-d0b-4]" in content and b"[tmac.core.41-d05-2]" in content and b"cpus = 7" not in content
    assert b"tmac_neon_dotprod_product_b4_g32_float16_half_step_dot_r8_t1_u1_i8" in content
    assert "is for aarch64, and this is for x86_64" in tmac_error(*command, "linux-x86_64")
    (tmp_path / "b").write_text("[tmac]\ntable_bits = 16\n")
    assert "differ in `table_bits`" in tmac_error(*command, "android")
