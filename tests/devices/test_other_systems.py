"""tmac on a Mac, under WSL and on Windows, as far as Linux can show."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, require
from tests.support.as_mac import M1
from tmac_py import TmacError
from tmac_py.base.resources import KERNELS
from tmac_py.base.system import MACOS
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.programs import kernels_program
from tmac_py.devices.select import open_device
from tmac_py.formats.model_file import open_model
from tmac_py.formats.sysctl import parse_apple_cpu, parse_sysctl
from tmac_py.llama_build import overlay
from tmac_py.llama_build.source import llama_source
from tmac_py.values.isa import NEON_I8MM
from tmac_py.values.kernel import KernelFormat

pytestmark = pytest.mark.slow

MACH_O_ARM64 = bytes.fromhex("cffaedfe0c000001")


def on_a_mac(*arguments):
    require("qemu-aarch64")
    command = [sys.executable, "-m", "tests.support.as_mac", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_mac_is_described():
    (found,) = json.loads(on_a_mac("devices", "--device", "host", "--json"))
    clusters = [(cluster["name"], cluster["cpus"]) for cluster in found["clusters"]]
    assert clusters == [("Apple M1 Performance", [4, 5, 6, 7]), ("Apple M1 Efficiency", [0, 1, 2, 3])]
    assert found["isa"] == "neon-dotprod"
    with pytest.raises(TmacError, match="need Apple silicon"):
        parse_apple_cpu(parse_sysctl(M1.replace("hw.optional.arm64: 1", "")))


def test_from_a_float_model_to_a_phone_with_nothing_of_linux(phone, trained, tmp_path):
    on_a_mac("quantize", trained, "-o", tmp_path / "w4", "--method", "rtn", "--bits", 4, "--group-size", 64)
    on_a_mac("pack", tmp_path / "w4", "-o", model := tmp_path / "model.gguf")
    assert "INT_N" in on_a_mac("inspect", model) and "No fault found" in on_a_mac("doctor", model)
    on_the_phone = [model, "--device", "android"]
    on_a_mac("tune", *on_the_phone, "--budget", 0.001, "-o", kcfg := tmp_path / "kcfg.ini")
    assert "PASSED" in on_a_mac("validate", *on_the_phone, "--kcfg", kcfg, "-n", 2, "-o", tmp_path)
    assert "run.sh" in on_a_mac("deploy", *on_the_phone, "--kcfg", kcfg)


def test_the_kernels_and_the_runtime_link_for_macos(tiny, tmp_path):
    isa = NEON_I8MM.on(MACOS)
    kernels = kernels_for(isa, map(KernelFormat.of, open_model(tiny).specs))
    inputs = [*objects.runtime_objects(isa, for_program=False), *objects.kernel_objects([kernels], tmp_path)]
    library = toolchain.link(toolchain.library_target(isa), ["-shared", *inputs], tmp_path / "library.so")
    assert {path.read_bytes()[:8] for path in objects.portable_objects(isa)} == {MACH_O_ARM64}
    assert library.read_bytes()[:8] == kernels_program(kernels).read_bytes()[:8] == MACH_O_ARM64


def test_only_a_program_gets_the_cpu_check_though_macos_has_one_target_for_both():
    program, library = (objects.runtime_objects(NEON_I8MM.on(MACOS), for_program=x) for x in (True, False))
    assert {x.name for x in program} - {x.name for x in library} == {"cpu_guard.o"}


def test_our_part_of_llama_cpp_compiles_for_macos(tmp_path):
    overlay.lay_out(llama_source(), tmp_path)
    folders = [tmp_path / "llama.cpp" / name for name in ("include", "ggml/include", "ggml/src", "ggml/src/ggml-cpu")]
    folders += [KERNELS / name for name in ("hosts", "overlay", "speculation")] + [tmp_path / "llama.cpp/common"]
    includes = [*objects.INCLUDES, *(f"-I{folder}" for folder in folders)]
    target = toolchain.static_target(NEON_I8MM.on(MACOS))
    for source in KERNELS.rglob("*.cpp"):
        first = [f"-I{tmp_path}/llama.cpp/common"] * (source.stem == "server_defaults")  # ggml has a common.h too
        flags = ["-target", target, "-O0", "-g0", *first, *includes]
        toolchain.run_zig(["c++", *flags, "-c", source, "-o", "x.o"], tmp_path)
        assert (tmp_path / "x.o").read_bytes()[:8] == MACH_O_ARM64


def test_under_wsl_adb_exe_is_found_and_given_paths_of_windows(phone, tmp_path, monkeypatch):
    """Like the real one, this adb.exe ends its lines with CR LF and knows no path of Linux."""
    scripts = {
        "wslpath": r"""printf '%s\n' "W:$2" | /usr/bin/tr / '\\'""",
        "adb.exe": rf"""for word; do shift; case $word in
{tmp_path}/*) exit 9 ;; W:*) word=$(printf %s "${{word#W:}}" | /usr/bin/tr '\\' /) ;; esac; set -- "$@" "$word"; done
set -o pipefail; {shutil.which("adb")} "$@" | /bin/sed -u 's/$/\r/'""",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ANDROID_HOME", str(tmp_path))
    (tmp_path / "a file").write_bytes(content := os.urandom(1000))
    device = open_device("android")
    device.pull(device.push([tmp_path / "a file"])[0], tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content and device.description.model == "Test Phone"


@pytest.mark.parametrize("use", ["from tmac_py.cli import main; main()", "import tmac_py; tmac_py.matmul"])
def test_native_windows_gets_a_sentence(use):
    lacks = "sys.modules.update(fcntl=None, resource=None, termios=None, pty=None); del signal.SIGHUP, os.killpg"
    code = f"import os, signal, sys, click, filelock, tqdm; {lacks}; from tmac_py.base import system; "
    code += f"system.sys = type('sys', (), dict(platform='win32')); {use}"
    log = subprocess.run([sys.executable, "-c", code, "devices"], cwd=ROOT, capture_output=True, text=True).stderr
    assert "not on native Windows" in log and "WSL" in log and "ImportError" not in log and "ModuleNotFound" not in log
