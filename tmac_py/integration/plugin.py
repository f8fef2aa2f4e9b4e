"""The shared library that an unmodified llama.cpp loads, and the ways to make it do so."""

import ctypes
import os
import shutil
import signal
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code
from tmac_py.base.errors import Fault, InputError, ToolError
from tmac_py.base.resources import KERNELS
from tmac_py.base.system import LINUX, host_system
from tmac_py.bindings.c_api import Error, runtime_library
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.diagnosis.elf import read_elf
from tmac_py.formats.kcfg import Kcfg
from tmac_py.integration.kernels import Contents, merged_tuning
from tmac_py.values.isa import isas_of
from tmac_py.values.kernel import STOCK_FORMATS

NAME = "libggml-tmac.so"
_HOSTS = KERNELS / "hosts"
_IN_EVERY_LLAMA_CPP = b"ggml_backend_dev_get_extra_bufts"


def build_plugin(kcfg: Kcfg | None = None, arch: str | None = None) -> Path:
    """For any CPU of the architecture, which by default is this machine's."""
    if host_system() != LINUX:
        raise InputError("The plug-in is only for Linux", "Use `tmac build`, or link `tmac library` into your program")
    isa = isas_of(arch or host_isa().arch)[-1]
    tuning = merged_tuning([kcfg] if kcfg else [], isa.arch)
    contents = Contents([kernels_for(own, STOCK_FORMATS, tuning).for_ggml() for own in isas_of(isa.arch)], tuning)

    def make(folder: Path) -> None:
        (scratch := folder / "scratch").mkdir()
        inputs = [*contents.generated_objects(scratch), *objects.runtime_objects(isa, for_program=False)]
        inputs += [*objects.ggml_objects(isa, for_program=False), _HOSTS / "plugin.c", _HOSTS / "by_name.c"]
        # ggml keeps pointers into it until the process ends, though it closes the library earlier.
        flags = ["-shared", "-fPIC", "-Wl,-z,nodelete", f"-Wl,--version-script={_HOSTS / 'plugin.map'}"]
        toolchain.link(toolchain.library_target(isa), [*flags, *objects.INCLUDES, *inputs], folder / NAME)
        shutil.rmtree(scratch)

    name = f"libraries/plugin-{isa.arch}-{digest(contents.digest, digest_code(__name__))}"
    return cache.entry(name, make, "Building the plug-in") / NAME


def _has_llama_cpp_inside(program: Path) -> bool:
    try:
        needed = read_elf(program).needed
    except Fault:  # a script
        return False
    return not any("ggml" in name or "llama" in name for name in needed) and _IN_EVERY_LLAMA_CPP in program.read_bytes()


def find_program(name: str) -> Path:
    """One that a plug-in can reach, as far as its file tells."""
    if not (found := shutil.which(name)):
        raise InputError(f"There is no program {name}", "Give its path, or put it on the PATH")
    if _has_llama_cpp_inside(Path(found)):
        raise InputError(
            f"{found} has llama.cpp linked into it, where no plug-in can reach",
            "Use a build with shared libraries, as Ollama's is from 0.30, or the programs of `tmac build`",
        )
    return Path(found)


def run_with_plugin(plugin: Path, program: Path, arguments: Sequence[str]) -> NoReturn:
    """Replaces this process. LD_PRELOAD would split a path at its spaces, so the folder goes by another variable."""
    if set(":;") & set(str(plugin)):
        raise InputError(f"The loader cannot take the path {plugin}", "Use a TMAC_CACHE_DIR without : and ;")
    environment = {**os.environ, "GGML_BACKEND_PATH": os.environ.get("GGML_BACKEND_PATH") or str(plugin)}
    for variable, own in (("LD_PRELOAD", plugin.name), ("LD_LIBRARY_PATH", str(plugin.parent))):
        environment[variable] = ":".join(filter(None, [os.environ.get(variable), own]))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, [str(program), *arguments], environment)


def add_to_llama_cpp(kcfg: str | Path | None = None) -> None:
    """Puts the kernels into llama-cpp-python, for the models that it loads from now on. Call it before the first.

    `kcfg` defaults to $TMAC_KCFG_FILE. If this raises, llama-cpp-python is as it was.
    """
    try:
        llama_cpp = import_module("llama_cpp")
    except ImportError:
        raise ToolError("llama-cpp-python is not installed", "Run `pip install llama-cpp-python`") from None
    chosen = Kcfg.chosen(Path(kcfg).expanduser() if kcfg else None)
    plugin, error = ctypes.CDLL(str(build_plugin(chosen))), Error()
    llama_cpp.llama_backend_init()
    address = ctypes.cast(llama_cpp.llama_backend_init, ctypes.c_void_p)
    if plugin.tmac_plugin_attach(address, ctypes.byref(error)):
        raise error.as_fault(runtime_library(host_isa()))
