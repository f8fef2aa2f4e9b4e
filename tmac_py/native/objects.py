"""Object files, each built once: generated kernels, the registry that lists them, and the C runtime."""

import functools
from collections.abc import Sequence
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_contents
from tmac_py.base.progress import bar
from tmac_py.base.resources import KERNELS
from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.codegen.symbols import Generated, home_isa, symbol_of
from tmac_py.native import toolchain
from tmac_py.native.registry import registry_source
from tmac_py.values.isa import Isa, isas_of

RUNTIME = KERNELS / "runtime"
INCLUDES = (f"-I{KERNELS / 'include'}", f"-I{RUNTIME}")
_BEFORE_THE_CPU_CHECK = ("runtime.c", "status.c", "cpu_features.c")
_OBJECT = "kernel.o"


def _generator_digest() -> str:
    return digest_code("tmac_py.codegen.compile", libraries=("apache-tvm",))


@functools.cache
def _runtime_digest() -> str:
    sources = digest_contents([*RUNTIME.rglob("*"), *(KERNELS / "include").iterdir()])
    return digest(sources, digest_code(__name__, libraries=("ziglang",)))


def linked_digest(kernel_sets: Sequence[KernelSet]) -> str:
    """Of all that the runtime and these kernels are made from."""
    return digest(registry_source(kernel_sets), kernel_sets[0].isa.system, _generator_digest(), _runtime_digest())


def generated_object(isa: Isa, what: Generated) -> Path:
    def make(folder: Path) -> None:
        from tmac_py.codegen.compile import compile_function

        compile_function(isa, what).write_to_file(str(folder / _OBJECT))

    group = f"{home_isa(isa, what).name}-{digest(isa.system, _generator_digest())}"
    folder = cache.entry(f"kernels/{group}/{symbol_of(isa, what)}", make)
    cache.mark_used(folder.parent)
    return folder / _OBJECT


def list_object(isa: Isa, source: str, path: Path) -> Path:
    """Writes and compiles C that lists generated functions."""
    path.write_text(source)
    arguments = ["-fPIC", *INCLUDES, "-c", path.name, "-o", f"{path.stem}.o"]
    toolchain.run_cc(toolchain.static_target(isa), "baseline", arguments, path.parent)
    return path.with_suffix(".o")


def kernel_objects(kernel_sets: Sequence[KernelSet], scratch: Path) -> list[Path]:
    """Everything that defines `tmac_linked_kernels`. The registry's object is written to `scratch`."""
    wanted = [(x.isa, what) for x in kernel_sets for kernel in x.kernels for what in (kernel.preparation, kernel)]
    functions, objects = dict.fromkeys((home_isa(*function), function[1]) for function in wanted), []
    with bar("Generating kernels", len(functions), unit="kernel", leave=False) as progress:
        for isa, what in functions:
            objects.append(generated_object(isa, what))
            progress.update()
    return [*objects, list_object(kernel_sets[0].isa, registry_source(kernel_sets), scratch / "registry.c")]


def runtime_objects(isa: Isa, *, for_program: bool) -> list[Path]:
    """One build serves every instruction set of the architecture. A program also gets the CPU check before main."""
    target = (toolchain.static_target if for_program else toolchain.library_target)(isa)
    guard = KERNELS / "programs/cpu_guard.c"

    def make(folder: Path) -> None:
        for source in [*RUNTIME.rglob("*.c"), *([guard] if for_program else [])]:
            is_early = source.name in _BEFORE_THE_CPU_CHECK or source == guard
            cpu = "baseline" if is_early else toolchain.zig_cpu(isas_of(isa.arch)[-1])
            position = [] if for_program else ["-fPIC"]
            toolchain.run_cc(target, cpu, [*position, *INCLUDES, "-c", source, "-o", f"{source.stem}.o"], folder)

    name = f"runtime/{target}-{digest(_runtime_digest(), digest_contents([guard]), for_program)}"
    return sorted(cache.entry(name, make, "Compiling the runtime").glob("*.o"))
