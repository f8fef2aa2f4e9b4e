"""Builds an Android project's CMake files for this machine, with stand-ins for the NDK's own libraries."""

import re

from tests.support import ROOT, compile_c
from tmac_py.base.files import write_if_changed
from tmac_py.compiler import toolchain

SOURCES = ROOT / "tests/integration/android"


def stand_in_options(folder, target):
    """With them, CMake finds <android/log.h>, liblog and libandroid. Optimising would only slow the build."""
    folder.mkdir(parents=True, exist_ok=True)
    write_if_changed(folder / "android/log.h", (SOURCES / "include/android/log.h").read_bytes())
    if not (folder / "libandroid.a").exists():
        compile_c(SOURCES / "log.c", folder / "log.o", target, "-c", "-fPIC", f"-I{folder}")
        toolchain.run_zig(["ar", "rcs", "liblog.a", "log.o"], folder)
        toolchain.run_zig(["ar", "rcs", "libandroid.a"], folder)
    options = {f"CMAKE_{kind}_LINKER_FLAGS": f"-L{folder}" for kind in ("EXE", "SHARED", "MODULE")}
    options |= {f"CMAKE_{language}_FLAGS": f"-I{folder}" for language in ("C", "CXX")}
    options |= {"CMAKE_CXX_FLAGS_RELEASE": "-O0 -g0 -fno-sanitize=all -DNDEBUG"}
    return options | {"ANDROID": "ON", "CMAKE_LIBRARY_PATH": str(folder)}


def injection(library):
    """The one argument that the manual gives."""
    return {"CMAKE_PROJECT_INCLUDE": str(library / "lib/cmake/tmac/inject.cmake")}


def plain_program():
    """The library's example, without its own call of tmac."""
    text = (ROOT / "kernels/library/examples/generate.cpp").read_text()
    text = re.sub(r'#include "tmac_ggml.h"\n.*?\n}\n|    add_tmac\(\);\n', "", text, flags=re.DOTALL)
    assert "tmac_add" not in text
    return text
