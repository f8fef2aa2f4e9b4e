"""zig as the C and C++ compiler for every target."""

import os
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.errors import ToolError
from tmac_py.base.progress import working
from tmac_py.base.system import MACOS
from tmac_py.values.isa import Isa

LINK_FLAGS = ("-O2", "-g0", "-s", "-fno-sanitize=all")
"""zig builds its C and C++ libraries again, in two CPU-minutes, for each way of linking. So there is only this one."""


def zig() -> Path:
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        raise ToolError("The ziglang package, which is tmac's C compiler, is missing", "Install tmac again with pip")
    return Path(package.origin).with_name("zig")


def environment() -> dict[str, str]:
    """The user's own compiler flags are meant for the host's compiler, so they are left out."""
    kept = {key: value for key, value in os.environ.items() if key not in ("CFLAGS", "CXXFLAGS", "LDFLAGS", "CPATH")}
    cache.mark_used(cache.root() / "zig")
    zig_cache = str(cache.root() / "zig")
    return {**kept, "ZIG_GLOBAL_CACHE_DIR": zig_cache, "ZIG_LOCAL_CACHE_DIR": zig_cache}


def static_target(isa: Isa) -> str:
    """Programs are fully static, so the same bytes run on Android, on any Linux and under qemu. macOS allows none."""
    return library_target(isa) if isa.system == MACOS else f"{isa.arch}-linux-musl"


def library_target(isa: Isa) -> str:
    """Libraries that Python loads use its C library."""
    return f"{isa.arch}-macos.13.0" if isa.system == MACOS else f"{isa.arch}-linux-gnu.2.17"


def zig_cpu(isa: Isa) -> str:
    return "+".join([isa.base_cpu.replace("-", "_"), *isa.extensions])


def run_zig(arguments: Sequence[str | Path], cwd: Path) -> None:
    result = subprocess.run(
        [zig(), *arguments], cwd=cwd, env=environment(), capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise ToolError(
            f"The C compiler failed: {result.stderr.strip()[-2000:]}",
            f"Check the free space in {cache.root()}; if there is enough, delete that folder and try again",
        )


def run_cc(target: str, cpu: str, arguments: Sequence[str | Path], cwd: Path) -> None:
    run_zig(["cc", "-target", target, f"-mcpu={cpu}", "-O2", "-g0", "-Wall", "-Werror", *arguments], cwd)


def link(target: str, arguments: Sequence[str | Path], output: Path, driver: str = "cc") -> Path:
    """C sources among the arguments are compiled for any CPU of the architecture."""
    with working(f"Linking {output.name}, and the first time building zig's libraries"):
        run_zig([driver, "-target", target, "-Wall", "-Werror", *LINK_FLAGS, *arguments, "-o", output], output.parent)
    return output
