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
from tmac_py.compiler import toolchain
from tmac_py.compiler.block_types import block_types_source
from tmac_py.compiler.grids import grids_source
from tmac_py.compiler.registry import registry_source
from tmac_py.values.isa import Isa, isas_of

RUNTIME = KERNELS / "runtime"
_GGML = KERNELS / "ggml"
INCLUDES = (f"-I{KERNELS / 'include'}", f"-I{RUNTIME}", f"-I{_GGML}")
_BEFORE_THE_CPU_CHECK = ("runtime.c", "status.c", "cpu_features.c", "cpu_guard.c")
_OBJECT = "kernel.o"


def _generator_digest() -> str:
    return digest_code("tmac_py.codegen.compile", libraries=("apache-tvm",))


@functools.cache
def runtime_digest() -> str:
    sources = digest_contents([*RUNTIME.rglob("*"), *(KERNELS / "include").iterdir()])
    return digest(sources, digest_code(__name__, libraries=("ziglang",)))


@functools.cache
def ggml_digest() -> str:
    """The digest of the runtime, and of the code that joins it to a ggml."""
    return digest(runtime_digest(), digest_contents([*_GGML.iterdir(), *(KERNELS / "hosts").iterdir()]))


@functools.lru_cache(maxsize=64)
def linked_digest(*kernel_sets: KernelSet) -> str:
    """The digest of all that the runtime and these kernels are made from."""
    return digest(registry_source(kernel_sets), kernel_sets[0].isa.system, _generator_digest(), runtime_digest())


def generated_object(isa: Isa, what: Generated) -> Path:
    def make(folder: Path) -> None:
        from tmac_py.codegen.compile import compile_function

        compile_function(isa, what).write_to_file(str(folder / _OBJECT))

    group = f"{home_isa(isa, what).name}-{digest(isa.system, _generator_digest())}"
    folder = cache.entry(f"kernels/{group}/{symbol_of(isa, what)}", make)
    cache.mark_used(folder.parent)
    return folder / _OBJECT


def _list_object(isa: Isa, source: str, path: Path) -> Path:
    """Writes and compiles C that lists generated functions."""
    path.write_text(source)
    arguments = ["-fPIC", *INCLUDES, "-c", path.name, "-o", f"{path.stem}.o"]
    toolchain.run_cc(toolchain.static_target(isa), "baseline", arguments, path.parent)
    return path.with_suffix(".o")


def kernel_objects(kernel_sets: Sequence[KernelSet], scratch: Path, kcfg_text: str = "") -> list[Path]:
    """Everything that defines `tmac_linked_kernels`. The registry's object is written to `scratch`."""
    functions = dict.fromkeys((home_isa(x.isa, what), what) for x in kernel_sets for what in x.functions)
    objects = []
    with bar("Generating kernels", len(functions), unit="kernel", leave=False) as progress:
        for isa, what in functions:
            objects.append(generated_object(isa, what))
            progress.update()
    return [*objects, _list_object(kernel_sets[0].isa, registry_source(kernel_sets, kcfg_text), scratch / "registry.c")]


def generated_sources() -> list[Path]:
    """The C tables of block types and of grids."""

    def make(folder: Path) -> None:
        (folder / "block_types.c").write_text(block_types_source())
        (folder / "grids.c").write_text(grids_source())

    return sorted(cache.entry(f"runtime/tables-{digest_code(__name__)}", make).glob("*.c"))


def runtime_sources() -> list[Path]:
    return [*RUNTIME.rglob("*.c"), *generated_sources()]


def _compiled(isa: Isa, target: str, sources: Sequence[Path], flags: Sequence[str], code: str) -> list[Path]:
    """One build serves every instruction set of the architecture."""

    def make(folder: Path) -> None:
        for source in sources:
            is_early = source.name in _BEFORE_THE_CPU_CHECK or source.parent == _GGML
            cpu = "baseline" if is_early else toolchain.zig_cpu(isas_of(isa.arch)[-1])
            cpu += "+reserve_x18" if isa.arch == "aarch64" else ""  # Android keeps it for itself
            name = f"ggml_{source.stem}" if source.parent == _GGML else source.stem
            toolchain.run_cc(target, cpu, [*flags, *INCLUDES, "-c", source, "-o", f"{name}.o"], folder)

    name = f"runtime/{target}-{digest(code, sorted(source.name for source in sources), flags)}"
    return sorted(cache.entry(name, make, "Compiling the runtime").glob("*.o"))


def _compiled_for(isa: Isa, for_program: bool, sources: Sequence[Path], code: str) -> list[Path]:
    if for_program:
        return _compiled(isa, toolchain.static_target(isa), sources, [], code)
    return _compiled(isa, toolchain.library_target(isa), sources, ["-fPIC"], code)


def runtime_objects(isa: Isa, *, for_program: bool) -> list[Path]:
    """A program also gets the CPU check before main."""
    guard = [KERNELS / "programs/cpu_guard.c"] if for_program else []
    return _compiled_for(
        isa, for_program, [*runtime_sources(), *guard], digest(runtime_digest(), digest_contents(guard))
    )


def ggml_objects(isa: Isa, *, for_program: bool) -> list[Path]:
    return _compiled_for(isa, for_program, [*_GGML.glob("*.c")], ggml_digest())


def portable_objects(isa: Isa) -> list[Path]:
    """All that calls no operating system, fit for an app's shared library on any C library."""
    sources = [x for x in (*runtime_sources(), *_GGML.glob("*.c")) if x.parent.name != "os" and x.stem != "placement"]
    flags = ["-fPIC", "-fvisibility=hidden", "-fno-stack-protector", "-ffunction-sections", "-fdata-sections"]
    return _compiled(isa, toolchain.static_target(isa), sources, flags, ggml_digest())
