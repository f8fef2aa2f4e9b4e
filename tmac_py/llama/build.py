"""Builds llama.cpp's programs on the generated kernels."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from tmac_py import cache
from tmac_py.codegen.defaults import default_kernels
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import ALL_FORMATS, Kernel
from tmac_py.files import write_if_changed
from tmac_py.llama import overlay
from tmac_py.llama.source import COMMIT, llama_source
from tmac_py.native import cmake, objects, toolchain
from tmac_py.progress import note
from tmac_py.resources import KERNELS

PROGRAMS = (
    "llama-cli",
    "llama-bench",
    "llama-perplexity",
    "llama-server",
    "llama-completion",
    "tmac-score",
    "tmac-tokenize",
)
GGML_OPTIONS = dict.fromkeys(
    ["BUILD_SHARED_LIBS", "GGML_CCACHE", "GGML_OPENMP", "GGML_NATIVE"]
    # Features come from one -mcpu flag, the only form that zig takes on both architectures.
    + [f"GGML_{name}" for name in ("SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")],
    "OFF",
)
_OPTIONS = (
    GGML_OPTIONS
    | dict.fromkeys(["LLAMA_OPENSSL", "LLAMA_USE_PREBUILT_UI", "LLAMA_BUILD_UI"], "OFF")
    | dict.fromkeys(["LLAMA_BUILD_COMMON", "LLAMA_BUILD_TOOLS", "LLAMA_BUILD_SERVER"], "ON")
    | {"CMAKE_EXE_LINKER_FLAGS": "-s"}
)
_IN_GGML_BASE = ("layout", "kcfg")


def _write_archive(isa: Isa, kernels: list[Kernel], archive: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        runtime = [path for path in objects.runtime_objects(isa, for_program=True) if path.stem not in _IN_GGML_BASE]
        toolchain.run_zig(["ar", "qcsD", "all.a", *objects.kernel_objects(isa, kernels, scratch), *runtime], scratch)
        write_if_changed(archive, (scratch / "all.a").read_bytes())


def build_llama(isa: Isa, tuned: Iterable[Kernel] = (), checkout: Path | None = None) -> Path:
    """The folder of static programs that hold the default kernels of every format, and the `tuned` ones."""
    kernels = sorted(set(tuned).union(*(default_kernels(isa, format) for format in ALL_FORMATS)))
    source_id = COMMIT
    if checkout:
        overlay.patched_files(llama_source(checkout))
        source_id = cache.digest_stats(overlay.source_files(checkout))
    own_files = [*(KERNELS / "llama").iterdir(), *(KERNELS / "programs").glob("*.cpp")]
    key = cache.digest(source_id, kernels, _OPTIONS, objects.sources_digest(), cache.digest_contents(own_files))

    def make(folder: Path) -> None:
        source = llama_source(checkout)
        tree = cache.root() / "work" / f"{isa.arch}-{cache.digest(str(source)) if checkout else COMMIT}"
        with cache.locked(tree) as lock:
            if not (tree / "build/bin/llama-cli").exists():
                note(f"Building llama.cpp for {isa.arch}. This first build takes some minutes; later ones reuse it.")
            overlay.lay_out(source, tree)
            _write_archive(isa, kernels, tree / "libtmac.a")
            options = _OPTIONS | {
                "TMAC_CPU": toolchain.zig_cpu(isa),
                "LLAMA_BUILD_COMMIT": "own" if checkout else COMMIT,
            }
            target, description = toolchain.static_target(isa.arch), f"Building llama.cpp ({isa.name})"
            built = cmake.build(tree / "llama", tree, lock, target, options, PROGRAMS, description)
            for program in PROGRAMS:
                shutil.copy(built / "bin" / program, folder)

    return cache.entry(f"programs/llama-{isa.name}-{key}", make)
