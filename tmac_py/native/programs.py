"""The small static programs that tmac runs on a device."""

from collections.abc import Iterable
from pathlib import Path

from tmac_py import cache
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import Kernel
from tmac_py.native import objects, toolchain
from tmac_py.resources import KERNELS

_SOURCES = KERNELS / "programs"
_KERNEL_COMMANDS = ("main.c", "multiply_command.c", "time_command.c")


def sources_digest() -> str:
    return cache.digest_contents([*_SOURCES.glob("*.c"), *_SOURCES.glob("*.h")])


def helper_program(name: str, arch: str) -> Path:
    """`tmac-NAME`, from NAME.c, for any CPU of the architecture."""

    def make(folder: Path) -> None:
        arguments: list[str | Path] = [_SOURCES / f"{name}.c", "-s", "-o", f"tmac-{name}"]
        toolchain.run_cc(toolchain.static_target(arch), "baseline", arguments, folder)

    key = cache.digest(sources_digest(), toolchain.zig_version())
    return cache.entry(f"programs/{name}-{arch}-{key}", make) / f"tmac-{name}"


def link_kernels_program(isa: Isa, kernel_objects: list[Path], folder: Path) -> Path:
    inputs = [*(_SOURCES / name for name in _KERNEL_COMMANDS), *kernel_objects]
    inputs += objects.runtime_objects(isa, for_program=True)
    arguments: list[str | Path] = [f"-I{objects.RUNTIME}", *inputs, "-s", "-o", "tmac-kernels"]
    toolchain.run_cc(toolchain.static_target(isa.arch), "baseline", arguments, folder)
    return folder / "tmac-kernels"


def kernels_program(isa: Isa, kernels: Iterable[Kernel]) -> Path:
    """`tmac-kernels`, with these kernels and the defaults of their formats."""
    linked = objects.with_defaults(isa, kernels)

    def make(folder: Path) -> None:
        link_kernels_program(isa, objects.kernel_objects(isa, linked, folder), folder)

    key = cache.digest(linked, objects.sources_digest(), sources_digest())
    return cache.entry(f"programs/kernels-{isa.name}-{key}", make) / "tmac-kernels"
