"""Builds `tmac-bench`: our kernels and unmodified ggml in one static program."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from tmac_py import cache
from tmac_py.codegen.schedule import Kernel
from tmac_py.devices.base import Device
from tmac_py.llama.build import GGML_OPTIONS
from tmac_py.llama.source import COMMIT, llama_source
from tmac_py.native import cmake, objects, programs, toolchain
from tmac_py.resources import KERNELS

_SOURCES = KERNELS / "bench"
_LIBRARIES = ("ggml", "ggml-cpu", "ggml-base")


def _best_cpu(device: Device) -> str:
    """zig's -mcpu. Elsewhere than on this machine, only what the device says that it has is known."""
    return "native" if device.name == "host" else toolchain.zig_cpu(device.description.isa)


def _ggml(device: Device) -> Path:
    described, cpu = device.description, _best_cpu(device)

    def make(folder: Path) -> None:
        options = GGML_OPTIONS | {"LLAMA_SOURCE": str(llama_source()), "GGML_LLAMAFILE": "ON", "TMAC_CPU": cpu}
        tree, target = folder / "work", toolchain.static_target(described.arch)
        with cache.locked(tree) as lock:
            built = cmake.build(_SOURCES, tree, lock, target, options, _LIBRARIES, "Building ggml")
            shutil.copytree(built / "lib", folder, dirs_exist_ok=True)
        shutil.rmtree(tree)

    machine = (sorted(described.cpu.features), list(described.cpu.core_types)) if cpu == "native" else None
    key = cache.digest(
        COMMIT, cpu, machine, cache.digest_contents([_SOURCES / "CMakeLists.txt"]), toolchain.zig_version()
    )
    return cache.entry(f"libraries/ggml-{described.arch}-{key}", make)


def bench_program(device: Device, kernels: Iterable[Kernel]) -> Path:
    isa, ggml = device.description.isa, _ggml(device)
    linked = objects.with_defaults(isa, kernels)

    def make(folder: Path) -> None:
        includes = [f"-I{path}" for path in (objects.RUNTIME, KERNELS / "programs", llama_source() / "ggml/include")]
        target = toolchain.static_target(isa.arch)
        for source in _SOURCES.glob("*.c"):
            toolchain.run_cc(target, _best_cpu(device), [*includes, "-c", source, "-o", f"{source.stem}.o"], folder)
        inputs = [*folder.glob("*.o"), *objects.kernel_objects(isa, linked, folder)]
        inputs += [*objects.runtime_objects(isa, for_program=True), *(ggml / f"lib{name}.a" for name in _LIBRARIES)]
        # With llama.cpp's flags, for which zig has already built its C++ library.
        toolchain.run_zig(["c++", "-target", target, "-O3", "-g0", "-s", *inputs, "-o", "tmac-bench"], folder)

    sources = objects.sources_digest(), programs.sources_digest(), cache.digest_contents(_SOURCES.iterdir())
    return cache.entry(f"programs/bench-{isa.name}-{cache.digest(linked, ggml.name, sources)}", make) / "tmac-bench"
