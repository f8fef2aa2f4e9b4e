"""The real projects of llama.android and llama.rn, unchanged, with the one argument. They are built for Linux."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support import require, tmac
from tests.support.android import SOURCES, injection, plain_program, stand_in_options
from tmac_py.base import cache
from tmac_py.base.digests import digest
from tmac_py.base.files import write_if_changed
from tmac_py.compiler import cmake, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.llama_build import source

pytestmark = pytest.mark.release
TARGET = toolchain.library_target(host_isa())
ON_THE_KERNELS = "I/tmac: tmac: 210 Q4_0 tensors are on"


def unpacked(name, download):
    def make(folder):
        with tarfile.open(archive := download(folder)) as members:
            members.extractall(folder, filter="data")
        archive.unlink()

    (top,) = cache.entry(f"llama.cpp/{name}-{digest(name)}", make).iterdir()
    return top


def build(name, project, options, goals, target=TARGET):
    """The tree is kept, so that llama.cpp is compiled once."""
    tree = cache.root() / "work" / f"{name}-{digest(name, target)}"
    tmac("library", "--target", "android" if "musl" in target else "host", "-o", tree / "written")
    with cache.locked(tree) as lock:
        for path in (x for x in (tree / "written").rglob("*") if x.is_file()):
            write_if_changed(tree / "tmac" / path.relative_to(tree / "written"), path.read_bytes())
        options = stand_in_options(tree / "ndk", target) | injection(tree / "tmac") | options
        return cmake.build(project, tree, lock, target, options, goals, f"Building {name}")


def test_llama_android_streams_an_answer_through_its_own_jni_code(real_q4_0, tmp_path):
    require("javac", "java", "gcc", "g++")
    module = unpacked(f"whole-{source.COMMIT}", source.download) / "vendor/llama.cpp/examples/llama.android/lib"
    options = dict(re.findall(r'arguments \+= "-D(\w+)=(\w+)"', (module / "build.gradle.kts").read_text()))
    jni = Path(shutil.which("javac")).resolve().parents[1] / "include"
    options |= {"CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES": f"{jni};{jni}/linux", "GGML_SYSTEM_ARCH": "x86"}
    # Its fourteen CPU back ends, and OpenMP, would add only time.
    options |= dict.fromkeys(["GGML_CPU_ALL_VARIANTS", "GGML_OPENMP", "GGML_CCACHE", "CMAKE_VERBOSE_MAKEFILE"], "OFF")
    options |= {"CMAKE_C_COMPILER": "gcc", "CMAKE_CXX_COMPILER": "g++"}  # with the JVM's own C++ library
    built = build("llama.android", module / "src/main/cpp", options, ["ai-chat", "ggml-cpu"])
    for library in built.rglob("*.so*"):  # as in an APK
        shutil.copy(library, tmp_path)
    shutil.copy(real_q4_0, model := tmp_path / "model.gguf")
    subprocess.run(["javac", "-d", tmp_path, SOURCES / "InferenceEngineImpl.java"], check=True)
    command = ["java", "-cp", tmp_path, "com.arm.aichat.internal.InferenceEngineImpl", tmp_path, model]
    for weights in ("have been written to, and are mapped from,", "weights are mapped from"):
        result = subprocess.run([*command, "What is the capital of France?"], capture_output=True, text=True)
        assert result.returncode == 0 and "| Paris|" in result.stdout, result.stdout + result.stderr[-3000:]
        assert ON_THE_KERNELS in result.stderr and f"{weights} {model}.repacked" in result.stderr


def llama_rn(version):
    def download(folder):
        require("npm")
        subprocess.run(["npm", "pack", "--silent", f"llama.rn@{version}"], cwd=folder, check=True)
        return folder / f"llama.rn-{version}.tgz"

    return unpacked(f"llama.rn-{version}", download)


def react_native(folder):
    """Its targets, without its libraries: the JNI wrappers can be configured, but not built."""
    for package, targets in {"ReactAndroid": ["jsi", "reactnative"], "fbjni": ["fbjni"]}.items():
        text = "".join(f"add_library({package}::{target} INTERFACE IMPORTED)\n" for target in targets)
        write_if_changed(folder / f"{package}Config.cmake", text.encode())
    return {"ReactAndroid_DIR": folder, "fbjni_DIR": folder, "REACT_NATIVE_MINOR_VERSION": "80"}


VERSIONS = ["0.12.9", "0.13.0-rc.8"]  # the first has the prefix lm_


@pytest.mark.parametrize("version", VERSIONS)
def test_llama_rn_answers_on_the_kernels(version, real_q4_0, tmp_path):
    package, stand_ins = llama_rn(version), cache.root() / "work/react-native"
    # The project asks for -O3 and link-time optimisation, which would take an hour.
    launcher = b"""#!/bin/sh\nfor x; do shift; case $x in -flto*) ;; -O3) set -- "$@" -O0 -fno-sanitize=all ;; *) set -- "$@" "$x";; esac; done\nexec "$@"\n"""  # noqa: E501
    write_if_changed(stand_ins / "unoptimised", launcher, 0o755)
    options = react_native(stand_ins) | {"RNLLAMA_BUILD_FROM_SOURCE": "ON"}
    options |= dict.fromkeys(["CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"], stand_ins / "unoptimised")
    built = build(f"llama.rn-{version}", package / "android/src/main", options, ["rnllama"]) / "rnllama"
    (tmp_path / "app.cpp").write_text(plain_program())
    headers = {f"-I{path.parent}" for name in ("llama.h", "ggml.h") for path in package.rglob(name)}
    inputs = ["-w", *headers, tmp_path / "app.cpp", built / "librnllama.so", f"-Wl,-rpath,{built}"]
    shutil.copy(real_q4_0, model := tmp_path / "model.gguf")
    app = toolchain.link(TARGET, inputs, tmp_path / "app", "c++")
    result = subprocess.run([app, model, "1, 2, 3, 4, 5,"], capture_output=True, text=True)
    assert result.stdout.startswith(" 6, 7, 8") and ON_THE_KERNELS in result.stderr, result.stderr[-3000:]


@pytest.mark.parametrize("version", VERSIONS)
def test_each_of_llama_rns_arm_targets_gets_the_kernels(version, tmp_path):
    project, arm = llama_rn(version) / "android/src/main", "aarch64-linux-musl"
    options = react_native(tmp_path) | {"ANDROID_ABI": "arm64-v8a", "RNLLAMA_BUILD_FROM_SOURCE": "ON"}
    rules = (build(f"llama.rn-{version}", project, options, ["tmac_injected"], arm) / "build.ninja").read_text()
    links = re.findall(r"^build \S*/(librnllama\w*)\.so: (.*)", rules, re.MULTILINE)
    assert len(links) == 7 and all("inject.cpp.o" in inputs and "libtmac.a" in inputs for _, inputs in links)
