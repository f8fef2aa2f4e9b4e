"""The small static programs that tmac runs on a device."""

from collections.abc import Sequence
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_contents
from tmac_py.base.resources import KERNELS
from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.compiler import objects, toolchain
from tmac_py.values.isa import Isa, isas_of

SOURCES = KERNELS / "programs"
TIMING_SOURCES = ("time_command.c", "time_attention.c")
_KERNEL_COMMANDS = ("main.c", "multiply_command.c", *TIMING_SOURCES)


def _sources_digest() -> str:
    return digest(digest_contents(SOURCES.glob("*.[ch]")), digest_code(__name__, libraries=("ziglang",)))


def helper_program(name: str, arch: str) -> Path:
    """`tmac-NAME`, from NAME.c, for Linux on any CPU of the architecture."""

    def make(folder: Path) -> None:
        sources = [SOURCES / f"{name}.c", objects.RUNTIME / "os/affinity_linux.c"]
        toolchain.link(
            toolchain.static_target(isas_of(arch)[-1]), [*objects.INCLUDES, *sources], folder / f"tmac-{name}"
        )

    code = digest(_sources_digest(), digest_contents(objects.RUNTIME.rglob("*")))
    return cache.entry(f"programs/{name}-{arch}-{code}", make) / f"tmac-{name}"


def link_kernels_program(isa: Isa, kernel_objects: list[Path], folder: Path) -> Path:
    inputs = [*(SOURCES / name for name in _KERNEL_COMMANDS), *kernel_objects]
    inputs += objects.runtime_objects(isa, for_program=True)
    return toolchain.link(toolchain.static_target(isa), [*objects.INCLUDES, *inputs], folder / "tmac-kernels")


def program_digest(kernel_sets: Sequence[KernelSet]) -> str:
    return digest(objects.linked_digest(*kernel_sets), _sources_digest())


def kernels_program(*kernel_sets: KernelSet) -> Path:
    """`tmac-kernels`. Given several instruction sets of one architecture, it runs the best that its CPU has."""
    isa = kernel_sets[0].isa

    def make(folder: Path) -> None:
        link_kernels_program(isa, objects.kernel_objects(kernel_sets, folder), folder)

    return cache.entry(f"programs/kernels-{isa.name}-{program_digest(kernel_sets)}", make) / "tmac-kernels"
