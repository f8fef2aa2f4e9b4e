"""The part of the overlay that an app's llama.cpp needs to open INT_N files, as a patch."""

from difflib import unified_diff
from pathlib import Path

from tmac_py.base.resources import KERNELS
from tmac_py.llama_build.overlay import patched_files

_ADDED = {
    "overlay": ("file_reader.cpp", "for_apps.cmake", "loader.cpp", "tmac_hooks.h"),
    "ggml": ("held.h", "host.h", "operation.h", "operations.h", "session.h", "shapes.h"),
    "runtime": ("format.h", "kcfg.h", "sources/int_n.h", "sources/source.h", "status.h"),
}


def overlay_patch(source: Path) -> str:
    """For `git apply`, or `patch -p1`, at the top of the source."""
    texts = patched_files(source, for_apps=True)
    texts["CMakeLists.txt"] = (source / "CMakeLists.txt").read_text("utf-8") + "\ninclude(tmac/for_apps.cmake)\n"
    added = {f"tmac/{name}": (KERNELS / own / name).read_text("utf-8") for own in _ADDED for name in _ADDED[own]}
    lines: list[str] = []
    for name, text in (texts | added).items():
        old, origin = ("", "/dev/null") if name in added else ((source / name).read_text("utf-8"), f"a/{name}")
        lines += unified_diff(old.splitlines(keepends=True), text.splitlines(keepends=True), origin, f"b/{name}")
    return "".join(lines)
