"""Builds the peers: unmodified ggml, beside our kernels in `tmac-bench`, and llama.cpp's unmodified programs."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_contents
from tmac_py.base.resources import KERNELS
from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.compiler import cmake, objects, programs, toolchain
from tmac_py.devices.base import Device
from tmac_py.llama_build.programs import GGML_OPTIONS, LLAMA_OPTIONS
from tmac_py.llama_build.source import COMMIT, llama_source

_SOURCES = KERNELS / "bench"
_GGML_PROJECT = (_SOURCES / "CMakeLists.txt", KERNELS / "overlay/float_products.cmake")
_OPTIONS = GGML_OPTIONS | {"GGML_LLAMAFILE": "ON"}
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # for a peer that the user has built
GGML_LIBRARIES = ("ggml", "ggml-cpu", "ggml-base")


def _best_cpu(device: Device) -> str:
    """zig's -mcpu. Elsewhere than on this machine, only what the device says that it has is known."""
    return "native" if device.name == "host" else toolchain.zig_cpu(device.description.isa)


@contextmanager
def _built(
    project: Path, device: Device, options: Mapping[str, str], goals: Sequence[str], tree: Path, doing: str
) -> Iterator[Path]:
    """CMake's build folder, which is deleted afterwards."""
    target = toolchain.static_target(device.description.isa)
    with cache.locked(tree) as lock:
        yield cmake.build(project, tree, lock, target, {**options, "LLAMA_SOURCE": str(llama_source())}, goals, doing)
    shutil.rmtree(tree)


def ggml_libraries(device: Device) -> Path:
    described, cpu = device.description, _best_cpu(device)

    def make(folder: Path) -> None:
        options = _OPTIONS | {"TMAC_CPU": cpu}
        with _built(_SOURCES, device, options, GGML_LIBRARIES, folder / "work", "Building ggml") as built:
            shutil.copytree(built / "lib", folder, dirs_exist_ok=True)

    machine = (sorted(described.cpu.features), list(described.cpu.core_types)) if cpu == "native" else None
    code = digest_contents(_GGML_PROJECT), digest_code("tmac_py.compiler.cmake", libraries=("ziglang",))
    key = digest(COMMIT, described.system, cpu, machine, _OPTIONS, code)
    return cache.entry(f"libraries/ggml-{described.arch}-{key}", make, "Building ggml")


def stock_program(name: str, device: Device) -> Path:
    ggml, project, doing = ggml_libraries(device), _SOURCES / "stock", f"Building stock {name}, the peer"

    def make(folder: Path) -> None:
        options = LLAMA_OPTIONS | {"GGML_FOLDER": str(ggml), "TMAC_IS_PINNED": "ON", "LLAMA_BUILD_COMMIT": COMMIT}
        with _built(project, device, options | {"TMAC_PROGRAM": name}, [name], folder / "work", doing) as built:
            shutil.copy(built / "bin" / name, folder / f"stock-{name}")

    code = digest_contents([*project.iterdir(), KERNELS / "overlay/build_time.cmake"])
    key = digest(name, ggml.name, LLAMA_OPTIONS, code)
    return cache.entry(f"programs/stock-{device.description.arch}-{key}", make, doing) / f"stock-{name}"


def bench_program(device: Device, kernels: KernelSet) -> Path:
    isa, ggml = kernels.isa, ggml_libraries(device)

    def make(folder: Path) -> None:
        includes = [*objects.INCLUDES, f"-I{programs.SOURCES}", f"-I{llama_source() / 'ggml/include'}"]
        target = toolchain.static_target(isa)
        for source in [*_SOURCES.glob("*.c"), *(programs.SOURCES / name for name in programs.TIMING_SOURCES)]:
            toolchain.run_cc(target, _best_cpu(device), [*includes, "-c", source, "-o", f"{source.stem}.o"], folder)
        inputs = [*folder.glob("*.o"), *objects.kernel_objects([kernels], folder)]
        inputs += [
            *objects.runtime_objects(isa, for_program=True),
            *(ggml / f"lib{name}.a" for name in GGML_LIBRARIES),
        ]
        toolchain.link(target, inputs, folder / "tmac-bench", "c++")

    code = programs.program_digest([kernels]), digest_contents(_SOURCES.glob("*.*")), digest_code(__name__)
    return (
        cache.entry(f"programs/bench-{isa.name}-{digest(ggml.name, code)}", make, "Building the benchmark")
        / "tmac-bench"
    )
