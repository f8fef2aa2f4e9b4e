"""Builds `tmac-bench`: our kernels and unmodified ggml in one static program."""

import shutil
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_contents
from tmac_py.base.resources import KERNELS
from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.devices.base import Device
from tmac_py.llama.build import GGML_OPTIONS
from tmac_py.llama.source import COMMIT, llama_source
from tmac_py.native import cmake, objects, programs, toolchain

_SOURCES = KERNELS / "bench"
_OPTIONS = GGML_OPTIONS | {"GGML_LLAMAFILE": "ON"}
GGML_LIBRARIES = ("ggml", "ggml-cpu", "ggml-base")


def _best_cpu(device: Device) -> str:
    """zig's -mcpu. Elsewhere than on this machine, only what the device says that it has is known."""
    return "native" if device.name == "host" else toolchain.zig_cpu(device.description.isa)


def ggml_libraries(device: Device) -> Path:
    described, cpu = device.description, _best_cpu(device)

    def make(folder: Path) -> None:
        options = _OPTIONS | {"LLAMA_SOURCE": str(llama_source()), "TMAC_CPU": cpu}
        tree, target = folder / "work", toolchain.static_target(described.isa)
        with cache.locked(tree) as lock:
            built = cmake.build(_SOURCES, tree, lock, target, options, GGML_LIBRARIES, "Building ggml")
            shutil.copytree(built / "lib", folder, dirs_exist_ok=True)
        shutil.rmtree(tree)

    machine = (sorted(described.cpu.features), list(described.cpu.core_types)) if cpu == "native" else None
    code = digest_contents([_SOURCES / "CMakeLists.txt"]), digest_code("tmac_py.native.cmake", libraries=("ziglang",))
    key = digest(COMMIT, described.system, cpu, machine, _OPTIONS, code)
    return cache.entry(f"libraries/ggml-{described.arch}-{key}", make, "Building ggml")


def bench_program(device: Device, kernels: KernelSet) -> Path:
    isa, ggml = kernels.isa, ggml_libraries(device)

    def make(folder: Path) -> None:
        includes = [*objects.INCLUDES, f"-I{programs.SOURCES}", f"-I{llama_source() / 'ggml/include'}"]
        target = toolchain.static_target(isa)
        for source in [*_SOURCES.glob("*.c"), programs.SOURCES / "time_command.c"]:
            toolchain.run_cc(target, _best_cpu(device), [*includes, "-c", source, "-o", f"{source.stem}.o"], folder)
        inputs = [*folder.glob("*.o"), *objects.kernel_objects([kernels], folder)]
        inputs += [
            *objects.runtime_objects(isa, for_program=True),
            *(ggml / f"lib{name}.a" for name in GGML_LIBRARIES),
        ]
        toolchain.link(target, inputs, folder / "tmac-bench", "c++")

    code = programs.program_digest([kernels]), digest_contents(_SOURCES.iterdir()), digest_code(__name__)
    return (
        cache.entry(f"programs/bench-{isa.name}-{digest(ggml.name, code)}", make, "Building the benchmark")
        / "tmac-bench"
    )
