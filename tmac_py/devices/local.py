"""This machine, directly or through qemu's user-mode emulation of an ARM CPU."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Sequence
from ctypes.util import find_library
from dataclasses import replace
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest
from tmac_py.base.errors import InputError, TmacError
from tmac_py.devices import survey
from tmac_py.devices.base import Command, Description, Device
from tmac_py.devices.process import Listener, Outcome, run_process
from tmac_py.formats.cpuinfo import parse_cpu
from tmac_py.formats.kcfg import KCFG_VARIABLE
from tmac_py.native.programs import helper_program

# The bits of AT_HWCAP and, from 64 on, of AT_HWCAP2, under /proc/cpuinfo's names.
_CAPABILITIES = {0: "fp", 1: "asimd", 9: "fphp", 10: "asimdhp", 20: "asimddp", 22: "sve", 65: "sve2", 77: "i8mm"}


class Host(Device):
    name = "host"

    def describe(self) -> Description:
        if sys.platform != "linux":
            raise TmacError(f"The host device needs Linux, and this is {sys.platform}", "Use --device with adb or ssh")
        found = survey.parse_survey(run_process(["/bin/sh", "-c", survey.SCRIPT], 60).text)
        allowed = os.sched_getaffinity(0)
        clusters = [replace(x, cpus=tuple(cpu for cpu in x.cpus if cpu in allowed)) for x in found.cpu.clusters]
        usable = tuple(cluster for cluster in clusters if cluster.cpus) or found.cpu.clusters
        return replace(found, cpu=replace(found.cpu, clusters=usable))

    def push(self, files: Sequence[Path]) -> list[str]:
        return [str(file.absolute()) for file in files]

    def pull(self, path: str, destination: Path) -> None:
        shutil.copyfile(path, destination)

    def discard(self, paths: Sequence[str]) -> None:
        """Nothing was copied."""

    def has_library(self, name: str) -> bool:
        stem = name.removeprefix("lib").partition(".so")[0]
        return Path(name).exists() if "/" in name else name.startswith("ld-") or find_library(stem) is not None

    def launcher(self) -> list[str]:
        return []

    def run(self, command: Command, on_stdout: Listener | None = None) -> Outcome:
        # tmac has already decided on the kcfg and on llama.cpp's options, and remote devices see neither variable.
        inherited = {k: v for k, v in os.environ.items() if k != KCFG_VARIABLE and not k.startswith("LLAMA_ARG_")}
        arguments, before = [*self.launcher(), *command.arguments], os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, command.cpus or before)  # of this thread alone, which the child inherits
            return run_process(
                arguments, command.timeout, environment={**inherited, **command.environment}, on_stdout=on_stdout
            )
        except OSError as error:
            if error.filename is None:
                raise
            return Outcome(126, None, b"", f"cannot execute {arguments[0]}: {error.strerror}".encode())
        finally:
            os.sched_setaffinity(0, before)


class Qemu(Host):
    def __init__(self, cpu: str) -> None:
        self.name, self._cpu = f"qemu:{cpu}", cpu
        program = shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")
        if program is None:
            raise InputError("qemu-aarch64 is not installed", "Install it, as with `apt install qemu-user`")
        self._program = program

    @functools.cached_property
    def _cpuinfo(self) -> str:
        probe = run_process([self._program, "-cpu", self._cpu, str(helper_program("probe", "aarch64"))], 60)
        if probe.status != 0:
            names = re.findall(
                r"^\s+((?:cortex-a[5-7]\d+|neoverse\S+|max))\s*$",
                run_process([self._program, "-cpu", "help"], 60).text,
                re.MULTILINE,
            )
            raise InputError(
                f"qemu cannot run 64-bit programs on a CPU named {self._cpu!r}", f"Use one of {', '.join(names)}"
            )
        midr, low, high = map(int, probe.text.split())
        features = " ".join(word for bit, word in _CAPABILITIES.items() if (low | high << 64) >> bit & 1)
        core = (
            f"Features\t: {features}\nCPU implementer\t: {midr >> 24 & 0xFF:#x}\nCPU variant\t: {midr >> 20 & 0xF:#x}\n"
            f"CPU part\t: {midr >> 4 & 0xFFF:#x}\n"
        )
        return "".join(f"processor\t: {cpu}\n{core}\n" for cpu in sorted(os.sched_getaffinity(0)))

    def describe(self) -> Description:
        cpu = parse_cpu(self._cpuinfo, {})
        return replace(super().describe(), model=f"qemu {self._cpu}", arch="aarch64", cpu=cpu, is_emulated=True)

    def has_library(self, name: str) -> bool:
        return os.uname().machine == "aarch64" and super().has_library(name)

    def launcher(self) -> list[str]:
        def make(root: Path) -> None:
            (root / "proc").mkdir()
            (root / "proc/cpuinfo").write_text(self._cpuinfo)

        # qemu looks under -L first, so programs see the emulated cores in /proc/cpuinfo.
        return [self._program, "-cpu", self._cpu, "-L", str(cache.entry(f"qemu/{digest(self._cpuinfo)}", make))]
