"""Object files, each built once: generated kernels, the registry that lists them, and the C runtime."""

import functools
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from tmac_py import cache, codegen
from tmac_py.codegen.defaults import default_kernels
from tmac_py.codegen.isa import NEON_DOTPROD, NEON_I8MM, Isa
from tmac_py.codegen.schedule import Kernel, Preparation
from tmac_py.native import toolchain
from tmac_py.native.registry import registry_source
from tmac_py.progress import bar
from tmac_py.resources import KERNELS, TUNING

RUNTIME = KERNELS / "runtime"
_DEFAULTS = ("cores.toml", "default-schedules.toml", "modelled-schedules.toml")
_OBJECT = "kernel.o"


@functools.cache
def _generator_digest() -> str:
    return cache.digest(cache.digest_contents(Path(codegen.__file__).parent.glob("*.py")), version("apache-tvm"))


@functools.cache
def sources_digest() -> str:
    """Changes whenever anything that goes into a linked program or library does."""
    files = [*RUNTIME.iterdir(), *Path(__file__).parent.glob("*.py"), *(TUNING / name for name in _DEFAULTS)]
    return cache.digest(_generator_digest(), cache.digest_contents(files), toolchain.zig_version())


def _generated(isa: Isa, what: Kernel | Preparation) -> Path:
    if isa is NEON_I8MM and not (isinstance(what, Kernel) and what.schedule.has("mmla")):
        isa = NEON_DOTPROD  # the same code, so it is generated once

    def make(folder: Path) -> None:
        from tmac_py.codegen.compile import compile_function

        compile_function(isa, what).write_to_file(str(folder / _OBJECT))

    return cache.entry(f"kernels/{isa.name}-{_generator_digest()}/{what.symbol}", make) / _OBJECT


def with_defaults(isa: Isa, kernels: Iterable[Kernel]) -> list[Kernel]:
    wanted = set(kernels)
    return sorted(wanted.union(*(default_kernels(isa, format) for format in {kernel.format for kernel in wanted})))


def kernel_objects(isa: Isa, kernels: list[Kernel], scratch: Path) -> list[Path]:
    """Everything that defines `tmac_linked_kernels`. The registry's object is written to `scratch`."""
    objects = [_generated(isa, what) for what in sorted({kernel.preparation for kernel in kernels})]
    with bar(f"Generating {isa.name} kernels", len(kernels), unit="kernel", leave=False) as progress:
        for kernel in kernels:
            objects.append(_generated(isa, kernel))
            progress.update()
    (scratch / "registry.c").write_text(registry_source(isa, kernels))
    arguments = ["-fPIC", f"-I{RUNTIME}", "-c", "registry.c", "-o", "registry.o"]
    toolchain.run_cc(toolchain.static_target(isa.arch), "baseline", arguments, scratch)
    return [*objects, scratch / "registry.o"]


def runtime_objects(isa: Isa, *, for_program: bool) -> list[Path]:
    """In a program the CPU check runs before main; a library leaves it to its caller."""
    target = (toolchain.static_target if for_program else toolchain.library_target)(isa.arch)

    def make(folder: Path) -> None:
        for source in RUNTIME.glob("*.c"):
            cpu = "baseline" if source.stem == "cpu_check" else toolchain.zig_cpu(isa)
            mode = "-DTMAC_CHECK_AT_START" if for_program else "-fPIC"
            toolchain.run_cc(target, cpu, [mode, "-c", source, "-o", f"{source.stem}.o"], folder)

    key = cache.digest(
        cache.digest_contents(RUNTIME.iterdir()), target, toolchain.zig_cpu(isa), toolchain.zig_version()
    )
    return sorted(cache.entry(f"runtime/{isa.name}-{key}", make).glob("*.o"))
