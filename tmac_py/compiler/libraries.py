"""The shared libraries that Python loads: the runtime, and a set of generated kernels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code
from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.prebuilt import prebuilt_cover
from tmac_py.values.isa import Isa


def _library_file(name: str, isa: Isa, inputs: Callable[[Path], list[Path]]) -> Path:
    def make(folder: Path) -> None:
        toolchain.link(toolchain.library_target(isa), ["-shared", *inputs(folder)], folder / "library.so")

    return cache.entry(name, make) / "library.so"


def runtime_file(isa: Isa) -> Path:
    key = digest(toolchain.library_target(isa), objects.runtime_digest(), digest_code(__name__))
    return _library_file(f"libraries/runtime-{key}", isa, lambda _: objects.runtime_objects(isa, for_program=False))


def _kernels_entry(kernels: KernelSet) -> str:
    return f"libraries/kernels-{kernels.isa.name}-{digest(objects.linked_digest(kernels), digest_code(__name__))}"


def kernels_file(kernels: KernelSet) -> Path:
    kernels = prebuilt_cover(kernels, _kernels_entry) or kernels
    return _library_file(_kernels_entry(kernels), kernels.isa, partial(objects.kernel_objects, [kernels]))
