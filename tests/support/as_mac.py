"""Runs tmac as if on Apple silicon: `python -m tests.support.as_mac ARGUMENT...`.

tmac's code finds no /proc, no /sys and none of the calls that only Linux has. What it would build for the Mac is built
for Linux on ARM instead, and runs under qemu.
"""

import os
import re
import sys
from types import SimpleNamespace

from tmac_py.base import system
from tmac_py.cli import main
from tmac_py.compiler import host
from tmac_py.devices import local, throttling
from tmac_py.formats.sysctl import parse_sysctl
from tmac_py.values.isa import Isa

# Composed from Apple's documentation.
M1 = """hw.ncpu: 8
hw.memsize: 17179869184
hw.pagesize: 16384
hw.optional.arm.FEAT_DotProd: 1
hw.optional.arm.FEAT_FP16: 1
hw.optional.arm.FEAT_I8MM: 0
hw.optional.arm64: 1
hw.nperflevels: 2
hw.perflevel0.logicalcpu: 4
hw.perflevel0.l2cachesize: 12582912
hw.perflevel0.name: Performance
hw.perflevel1.logicalcpu: 4
hw.perflevel1.name: Efficiency
machdep.cpu.brand_string: Apple M1
"""
_LINUX_ONLY = re.compile(r"sched_[gs]et.*|posix_fa.*|memfd_create|pidfd_open|pipe2|splice|copy_file_range|.*xattr")


def _is_called_by_tmac():
    frame = sys._getframe(2)
    while frame.f_back and "pathlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return "tmac_py" in frame.f_code.co_filename


def _refuse_linux(event, arguments):
    """Libraries such as torch are builds for Linux here, and may read what they like."""
    if event in ("open", "os.listdir", "os.scandir") and re.match("/(proc|sys)/", str(arguments[0])):
        assert not _is_called_by_tmac(), f"a Mac has no {arguments[0]}"
    if event == "subprocess.Popen" and arguments[0] == "/bin/sh" and arguments[1][-1] != throttling.SCRIPT:
        assert not re.search("/(proc|sys)/", arguments[1][-1]), "a Mac has no /proc or /sys"


if __name__ == "__main__":
    for name in filter(_LINUX_ONLY.fullmatch, dir(os)):
        delattr(os, name)
    sys.addaudithook(_refuse_linux)
    system.sys = SimpleNamespace(platform="darwin")
    host.host_sysctl = local.host_sysctl = lambda: parse_sysctl(M1)
    Isa.on = lambda self, _: self
    local.Host.launcher = lambda _: ["qemu-aarch64", "-cpu", "cortex-a76"]
    main()
