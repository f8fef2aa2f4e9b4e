"""Builds llama.cpp's programs, and tmac's own on libllama, with the generated kernels."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_contents
from tmac_py.base.files import write_if_changed
from tmac_py.base.progress import note
from tmac_py.base.resources import KERNELS
from tmac_py.base.system import LINUX
from tmac_py.codegen.kernel_set import KernelSet, kernels_for
from tmac_py.compiler import cmake, objects, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.compiler.prebuilt import prebuilt_cover
from tmac_py.llama_build import overlay
from tmac_py.llama_build.source import COMMIT, llama_source

PROGRAMS = (
    *("llama-cli", "llama-bench", "llama-perplexity", "llama-server", "llama-completion"),
    *("tmac-generate", "tmac-score", "tmac-tokenize", "tmac-witness"),
)
"""Those that `tmac build` makes."""
MULTICALL = "tmac-multicall"
"""All the programs in one file. A release wheel brings it, and each program is a copy with its name stamped in."""
_BLANK_STAMP = b"tmac: the name of a program goes here"
GGML_OPTIONS = dict.fromkeys(
    ["BUILD_SHARED_LIBS", "GGML_CCACHE", "GGML_OPENMP", "GGML_NATIVE"]
    + ["GGML_METAL", "GGML_ACCELERATE", "GGML_BLAS"]  # which are on by default for macOS
    # Features come from one -mcpu flag, the only form that zig takes on both architectures.
    + [f"GGML_{name}" for name in ("SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")],
    "OFF",
)
LLAMA_OPTIONS = (
    GGML_OPTIONS
    | dict.fromkeys(["LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI", "LLAMA_BUILD_UI"], "OFF")
    | dict.fromkeys(["LLAMA_BUILD_COMMON", "LLAMA_BUILD_TOOLS", "LLAMA_BUILD_SERVER"], "ON")
)


def _archive(kernels: KernelSet) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        scratch, runtime = Path(name), objects.runtime_objects(kernels.isa, for_program=True)
        runtime += objects.ggml_objects(kernels.isa, for_program=True)
        generated = objects.kernel_objects([kernels], scratch)
        toolchain.run_zig(["ar", "qcsD", "all.a", *generated, *runtime], scratch)
        return (scratch / "all.a").read_bytes()


def _build(kernels: KernelSet, programs: Sequence[str], checkout: Path | None, folder: Path) -> None:
    """One tree for each platform and source keeps what is compiled, so other kernels cost only a link."""
    isa, source, archive = kernels.isa, llama_source(checkout), _archive(kernels)
    platform = isa.arch if isa.system == LINUX else f"{isa.arch}-{isa.system}"
    tree = cache.root() / "work" / f"{platform}-{digest(str(source), version('ziglang'))}"
    with cache.locked(tree) as lock:
        if missing := [name for name in programs if not (tree / "build/bin" / name).exists()]:
            note(f"Building {', '.join(missing)} for {platform}. The first time, this takes some minutes.")
        overlay.lay_out(source, tree)
        cache.mark_used(tree)
        write_if_changed(tree / "libtmac.a", archive)
        options = LLAMA_OPTIONS | {
            "TMAC_CPU": toolchain.zig_cpu(isa),
            "TMAC_IS_PINNED": "OFF" if checkout else "ON",
            "LLAMA_BUILD_COMMIT": "own" if checkout else COMMIT,
        }
        target, description = toolchain.static_target(isa), f"Building llama.cpp ({isa.name})"
        built = cmake.build(tree / "overlay", tree, lock, target, options, programs, description)
        for program in programs:
            shutil.copy(built / "bin" / program, folder)


def _entry(kernels: KernelSet, programs: Sequence[str] = (MULTICALL,), source: str = COMMIT) -> str:
    code = digest_contents(overlay.own_files()), digest_code(__name__), objects.linked_digest(kernels)
    return f"programs/llama-{kernels.isa.name}-{digest(source, programs, code)}"


def _multicall_programs() -> set[str]:
    lines = (KERNELS / "programs/multicall.txt").read_text().splitlines()
    return {line for line in lines if not line.startswith("#")}


def _stamp_copies(kernels: KernelSet, programs: Sequence[str], folder: Path) -> None:
    before, after = build_program(MULTICALL, kernels).read_bytes().split(_BLANK_STAMP)
    for name in programs:
        write_if_changed(folder / name, before + name.encode().ljust(len(_BLANK_STAMP), b"\0") + after, 0o755)


def build_programs(kernels: KernelSet, programs: Sequence[str] = PROGRAMS, checkout: Path | None = None) -> Path:
    """The folder of these static programs. Nothing is compiled that they do not need."""
    source, kernels = COMMIT, kernels.for_ggml()
    if checkout:
        overlay.patched_files(llama_source(checkout))
        source = digest_contents(overlay.source_files(checkout))
    elif _multicall_programs().issuperset(programs) and (prebuilt := prebuilt_cover(kernels, _entry)):
        return cache.entry(_entry(prebuilt, programs), partial(_stamp_copies, prebuilt, programs))
    make = partial(_build, kernels, programs, checkout)
    return cache.entry(_entry(kernels, programs, source), make, "Building llama.cpp")


def build_program(name: str, kernels: KernelSet, checkout: Path | None = None) -> Path:
    return build_programs(kernels, (name,), checkout) / name


def host_program(name: str, checkout: Path | None = None) -> Path:
    """For a program that runs here, and multiplies by nothing on the kernels."""
    return build_program(name, kernels_for(host_isa(), ()), checkout)
