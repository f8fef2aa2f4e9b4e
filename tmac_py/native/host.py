"""The instruction set of this machine."""

import functools
import platform
import sys
from pathlib import Path

from tmac_py.base.errors import TmacError
from tmac_py.formats.cpuinfo import parse_cpu
from tmac_py.values.isa import Isa, best_isa


@functools.cache
def host_isa() -> Isa:
    if sys.platform != "linux":
        raise TmacError(f"The kernels need Linux, and this is {sys.platform}", "Use --device with adb or ssh")
    return best_isa(platform.machine(), parse_cpu(Path("/proc/cpuinfo").read_text(errors="replace"), {}).features)
