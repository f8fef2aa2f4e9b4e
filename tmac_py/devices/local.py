"""This machine, directly or through qemu's user-mode emulation of an ARM CPU."""

import functools
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes.util import find_library
from dataclasses import replace
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest
from tmac_py.base.errors import InputError
from tmac_py.base.manifest import fill_folder
from tmac_py.base.system import MACOS, allowed_cpus, host_system
from tmac_py.compiler.host import host_sysctl
from tmac_py.compiler.programs import helper_program
from tmac_py.devices import description_script
from tmac_py.devices.base import Command, Description, Device
from tmac_py.devices.environment import LLAMA_OPTIONS
from tmac_py.devices.process import NO_LIMIT, OUTPUT_LIMIT, Listener, Outcome, run_process
from tmac_py.formats.cpuinfo import parse_cpu
from tmac_py.formats.kcfg import KCFG_VARIABLE
from tmac_py.formats.sysctl import parse_apple_cpu

# The bits of AT_HWCAP and, from 64 on, of AT_HWCAP2, under /proc/cpuinfo's names.
_CAPABILITIES = {0: "fp", 1: "asimd", 9: "fphp", 10: "asimdhp", 20: "asimddp", 22: "sve", 23: "asimdfhm"}
_CAPABILITIES |= {65: "sve2", 77: "i8mm", 87: "sme", 101: "sme2"}


def _describe_mac() -> Description:
    values = host_sysctl()
    return Description(
        model=values.get("machdep.cpu.brand_string", "Mac"),
        arch="aarch64",
        cpu=parse_apple_cpu(values),
        is_android=False,
        is_emulated=False,
        page_bytes=int(values["hw.pagesize"]),
        available_memory=None,
        total_memory=int(values["hw.memsize"]),
        soc="",
        android_release=None,
        cache_bytes=int(values.get("hw.perflevel0.l2cachesize", 0)),
        system=MACOS,
    )


@contextmanager
def _pinned(cpus: Sequence[int]) -> Iterator[None]:
    """This thread alone, whose mask a child inherits."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Host(Device):
    name = "host"

    def shell(self, script: str, timeout: float = 120) -> tuple[int, str]:
        outcome = run_process(["/bin/sh", "-c", script], timeout)
        return int(outcome.status != 0), outcome.text

    def describe(self) -> Description:
        if host_system() == MACOS:
            return _describe_mac()
        found, allowed = description_script.parse_description(self.shell(description_script.SCRIPT)[1]), allowed_cpus()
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

    def deployment_folder(self, name: str) -> str:
        return str(Path(name).absolute())

    def install(self, files: Mapping[str, Path], folder: str) -> None:
        fill_folder(Path(folder), files)

    def way_to_start(self, path: str) -> list[str]:
        return [path]

    def forwarding(self, port: int, device_port: int) -> AbstractContextManager[None]:
        assert port == device_port
        return nullcontext()

    def launcher(self) -> list[str]:
        return []

    def run(self, command: Command, on_stdout: Listener | None = None, on_stderr: Listener | None = None) -> Outcome:
        # tmac has already decided on the kcfg and on llama.cpp's options, and remote devices see neither.
        inherited = {k: v for k, v in os.environ.items() if k != KCFG_VARIABLE and not k.startswith(LLAMA_OPTIONS)}
        arguments = [*self.launcher(), *command.arguments]
        try:
            with _pinned(command.cpus) if command.cpus and host_system() != MACOS else nullcontext():
                return run_process(
                    arguments,
                    command.timeout,
                    environment={**inherited, **command.environment},
                    output_limit=NO_LIMIT if command.is_endless else OUTPUT_LIMIT,
                    on_stdout=on_stdout,
                    on_stderr=on_stderr,
                    stdin=command.stdin,
                )
        except OSError as error:
            if error.filename is None:
                raise
            return Outcome(126, None, b"", f"cannot execute {arguments[0]}: {error.strerror}".encode())


class Qemu(Host):
    def __init__(self, cpu: str) -> None:
        self.name, self._cpu = f"qemu:{cpu}", cpu
        program = shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")
        if program is None:
            raise InputError("qemu-aarch64 is not installed", "Install it on Linux, as with `apt install qemu-user`")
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
        return "".join(f"processor\t: {cpu}\n{core}\n" for cpu in sorted(allowed_cpus()))

    def describe(self) -> Description:
        cpu = parse_cpu(self._cpuinfo, {})
        return replace(super().describe(), model=f"qemu {self._cpu}", arch="aarch64", cpu=cpu, is_emulated=True)

    def deployment_folder(self, name: str) -> str:
        raise InputError("An emulated CPU is no place to leave a model", "Deploy to host, android or ssh:HOST")

    def has_library(self, name: str) -> bool:
        return os.uname().machine == "aarch64" and super().has_library(name)

    def launcher(self) -> list[str]:
        def make(root: Path) -> None:
            (root / "proc").mkdir()
            (root / "proc/cpuinfo").write_text(self._cpuinfo)

        # qemu looks under -L first, so programs see the emulated cores in /proc/cpuinfo.
        return [self._program, "-cpu", self._cpu, "-L", str(cache.entry(f"qemu/{digest(self._cpuinfo)}", make))]
