"""The CPU of this machine."""

import functools
import platform
import subprocess
from pathlib import Path

from tmac_py.base.system import MACOS, host_system
from tmac_py.formats.cpuinfo import parse_cpu
from tmac_py.formats.sysctl import parse_apple_cpu, parse_sysctl
from tmac_py.values.isa import Isa, best_isa


@functools.cache
def host_sysctl() -> dict[str, str]:
    """For macOS."""
    return parse_sysctl(
        subprocess.run(["/usr/sbin/sysctl", "hw", "machdep.cpu"], capture_output=True, text=True).stdout
    )


@functools.cache
def host_isa() -> Isa:
    if host_system() == MACOS:
        return best_isa("aarch64", parse_apple_cpu(host_sysctl()).features).on(MACOS)
    return best_isa(platform.machine(), parse_cpu(Path("/proc/cpuinfo").read_text(errors="replace"), {}).features)
