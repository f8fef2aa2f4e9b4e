"""`tmac library`: headers, a static archive, the sources that call the operating system, and a CMake package."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code
from tmac_py.base.files import check_apart
from tmac_py.base.manifest import check_replaceable, fill_folder
from tmac_py.base.resources import KERNELS
from tmac_py.codegen.kernel_set import kernels_for_any_model
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.formats.kcfg import Kcfg
from tmac_py.integration.kernels import Contents, merged_tuning
from tmac_py.integration.patch import overlay_patch
from tmac_py.llama_build.source import llama_source
from tmac_py.values.isa import Isa, isas_of
from tmac_py.values.tuning import UNTUNED, Tuning

ARCHIVE, PATCH = "lib/libtmac.a", "llama.cpp.patch"
_ARCHES = {"android": "aarch64", "linux-arm64": "aarch64", "linux-x86_64": "x86_64"}
_CMAKE_PROCESSORS = {"aarch64": "aarch64|arm64|ARM64", "x86_64": "x86_64|amd64|AMD64"}


def _isas(target: str) -> list[Isa]:
    if target == "host":
        return [isa.on(host_isa().system) for isa in isas_of(host_isa().arch)]
    return isas_of(_ARCHES[target])


def archive_file(isas: Sequence[Isa], tuning: Tuning = UNTUNED) -> Path:
    isa, contents = isas[0], Contents([kernels_for_any_model(isa, tuning).for_ggml() for isa in isas], tuning)

    def make(folder: Path) -> None:
        (scratch := folder / "scratch").mkdir()
        members = [*contents.generated_objects(scratch), *objects.portable_objects(isa)]
        toolchain.run_zig(["ar", "qcsD", "libtmac.a", *members], folder)
        shutil.rmtree(scratch)

    name = f"libraries/archive-{isa.arch}-{digest(contents.digest, digest_code(__name__))}"
    return cache.entry(name, make, "Building the library") / "libtmac.a"


def _copied_files() -> dict[str, Path]:
    folders = {
        "include": [*(KERNELS / "include").iterdir()],
        "src": [objects.RUNTIME / "status.h"],
        "src/os": [*(objects.RUNTIME / "os").iterdir()],
        "src/ggml": [KERNELS / "ggml/host.h", *(x for x in (KERNELS / "hosts").iterdir() if x.stem != "plugin")],
        "examples": [*(KERNELS / "library/examples").iterdir()],
        "lib": [KERNELS / "library/imports.txt"],
        "lib/cmake/tmac": [KERNELS / "library/inject.cmake"],
    }
    return {f"{folder}/{path.name}": path for folder, paths in folders.items() for path in sorted(paths)}


def write_library(
    target: str, folder: Path, kcfgs: Sequence[Path], with_patch: bool = False, checkout: Path | None = None
) -> list[str]:
    """Gives the names of the files. Others in the folder are left alone."""
    isas = _isas(target)
    arch, files = isas[0].arch, {name: path.read_bytes() for name, path in _copied_files().items()}
    tuning = merged_tuning([Kcfg.read(path) for path in kcfgs], arch)
    config = (KERNELS / "library/tmacConfig.cmake").read_text()
    config = config.replace("@ARCH@", arch).replace("@PROCESSORS@", _CMAKE_PROCESSORS[arch])
    files["lib/cmake/tmac/tmacConfig.cmake"] = config.encode()
    if with_patch or checkout:
        files[PATCH] = overlay_patch(llama_source(checkout)).encode()
    check_apart([folder / name for name in (*files, ARCHIVE)], kcfgs)
    check_replaceable(folder, [*files, ARCHIVE])
    files[ARCHIVE] = archive_file(isas, tuning).read_bytes()
    fill_folder(folder, files)
    return sorted(files)
