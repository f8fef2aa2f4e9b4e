"""The operating system that tmac itself runs on."""

import os
import sys

from tmac_py.base.errors import TmacError

LINUX, MACOS = "linux", "macos"


def host_system() -> str:
    if sys.platform == "linux":
        return LINUX
    if sys.platform == "darwin":
        return MACOS
    raise TmacError(
        f"tmac runs on Linux and macOS, and not on {'native Windows' if sys.platform == 'win32' else sys.platform}",
        "On Windows, install it under WSL, where it finds the adb.exe of Windows by itself",
    )


def allowed_cpus() -> set[int]:
    """macOS has no masks."""
    return os.sched_getaffinity(0) if host_system() == LINUX else set(range(os.cpu_count() or 1))


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
