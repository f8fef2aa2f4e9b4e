"""Fills a folder with the entries of the cache that a release wheel brings. hatch_build.py runs it.

python -m tmac_py.workflows.prebuild ARCH FOLDER
"""

import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tmac_py.base import cache
from tmac_py.codegen.kernel_set import untuned_kernels
from tmac_py.compiler.libraries import kernels_file, runtime_file
from tmac_py.compiler.programs import helper_program
from tmac_py.integration.library import archive_file
from tmac_py.integration.plugin import build_plugin
from tmac_py.llama_build import k_quants
from tmac_py.llama_build.programs import MULTICALL, build_program
from tmac_py.values.isa import ISAS, Isa, isas_of

_ANDROID = "aarch64"


def _built_files(arch: str, isas: Sequence[Isa]) -> Iterator[Path]:
    for own in {arch, _ANDROID}:
        yield from (helper_program(name, own) for name in ("launch", "cores"))
        yield archive_file(isas_of(own))
    yield helper_program("probe", _ANDROID)
    yield from (build_plugin(arch=arch), runtime_file(isas_of(arch)[-1]), k_quants.library_file(isas_of(arch)[-1]))
    for isa in isas:
        yield build_program(MULTICALL, untuned_kernels(isa))
        if isa.arch == arch:
            yield kernels_file(untuned_kernels(isa))


def prebuild(arch: str, folder: Path, isas: Sequence[Isa] = ()) -> None:
    """For a Linux host of that architecture and for Android, by default with all their instruction sets."""
    for file in _built_files(arch, isas or [isa for isa in ISAS.values() if isa.arch in (arch, _ANDROID)]):
        (entry := folder / file.parent.relative_to(cache.root())).mkdir(parents=True)
        shutil.copy(file, entry)


if __name__ == "__main__":
    prebuild(sys.argv[1], Path(sys.argv[2]))
