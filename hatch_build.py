"""With TMAC_PREBUILT=1, or an architecture in place of the 1, a wheel brings its programs and libraries ready built."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version as installed_version
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_ARCHES = ("x86_64", "aarch64")


def _arch() -> str | None:
    if (wanted := os.environ.get("TMAC_PREBUILT", "")) in ("", "0"):
        return None
    arch = platform.machine() if wanted == "1" else wanted
    if arch not in _ARCHES or sys.platform != "linux":
        sys.exit(f"A prebuilt wheel is built on Linux, with TMAC_PREBUILT set to 1, {' or '.join(_ARCHES)}.")
    return arch


class PrebuiltHook(BuildHookInterface):
    _folder: str | None = None

    def dependencies(self) -> list[str]:
        return list(self.metadata.core.dependencies) if _arch() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable" or not (arch := _arch()):
            return
        self._folder = tempfile.mkdtemp(prefix="tmac-prebuilt-")
        subprocess.run(
            [sys.executable, "-m", "tmac_py.workflows.prebuild", arch, self._folder], cwd=self.root, check=True
        )
        build_data["force_include"][self._folder] = "tmac_py/data/prebuilt"
        build_data.update(pure_python=False, tag=f"py3-none-manylinux_2_17_{arch}")
        # The keys of the entries hold TVM's version, so with another none would be found.
        build_data["dependencies"].append(f"apache-tvm=={installed_version('apache-tvm')}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._folder:
            shutil.rmtree(self._folder)
