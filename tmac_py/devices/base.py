"""The one interface that tuning, running and validation are written against."""

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from tmac_py.base.errors import Fault
from tmac_py.base.system import LINUX
from tmac_py.devices import throttling
from tmac_py.devices.process import Listener, Outcome
from tmac_py.values.cpu import Cpu, format_cpus
from tmac_py.values.isa import Isa, best_isa


@dataclass(frozen=True, slots=True, kw_only=True)
class Description:
    model: str
    arch: str
    """Of the programs that it can run: "aarch64", "x86_64" or something that tmac does not support."""
    cpu: Cpu
    is_android: bool
    is_emulated: bool
    page_bytes: int
    available_memory: int | None
    total_memory: int | None
    soc: str
    """Android's name of the chip, such as "SM8650"; else empty."""
    android_release: int | None
    cache_bytes: int
    """Of the largest cache; 0 if the device does not say."""
    serial: str = ""
    """Android's own, which stays the same when a wireless link changes its port."""
    system: str = LINUX

    @property
    def isa(self) -> Isa:
        return best_isa(self.arch, self.cpu.features).on(self.system)


@dataclass(frozen=True, slots=True)
class Command:
    arguments: Sequence[str]
    timeout: float
    environment: Mapping[str, str] = field(default_factory=dict)
    cpus: Sequence[int] = ()
    """The only cores that it may use; empty for all."""
    takes_input: bool = False
    """Whether it reads tmac's own standard input."""
    is_endless: bool = False
    """Whether it may write without limit. The outcome then holds only the end."""

    @property
    def stdin(self) -> IO[bytes] | None:
        return sys.stdin.buffer if self.takes_input and sys.stdin else None


class Device(ABC):
    name: str
    """As given to --device."""

    @abstractmethod
    def describe(self) -> Description:
        """Asks the device now. `description` is the first answer."""

    @cached_property
    def description(self) -> Description:
        return self.describe()

    @property
    def identity(self) -> str:
        return self.description.serial or self.name

    @abstractmethod
    def shell(self, script: str, timeout: float = 120) -> tuple[int, str]:
        """The status and the output."""

    def vitals(self) -> throttling.Throttling:
        return throttling.parse_throttling(self.shell(throttling.SCRIPT)[1])

    def _wake_cores(self) -> Sequence[int]:
        """The cores that the system grants, once parked ones have been woken."""
        return self.description.cpu.cpus

    @cached_property
    def granted_cpus(self) -> list[int]:
        """Fastest first. Without those that a cpuset forbids, and those that stay parked even under load."""
        listed, granted = self.description.cpu.cpus, set(self._wake_cores())
        if not granted:
            raise Fault("threads", f"{self.name} lets a thread be pinned to none of its cores", "Use another shell")
        if missing := set(listed) - granted:
            cores = f"core{'s' * (len(missing) > 1)} {format_cpus(missing)}"
            warnings.warn(f"{self.name} did not grant {cores}, so the others do the work.", stacklevel=2)
        return [cpu for cpu in listed if cpu in granted]

    @abstractmethod
    def push(self, files: Sequence[Path]) -> list[str]:
        """Makes the files available, and returns their paths on the device. Files of one folder stay together."""

    @abstractmethod
    def pull(self, path: str, destination: Path) -> None: ...

    @abstractmethod
    def run(self, command: Command, on_stdout: Listener | None = None, on_stderr: Listener | None = None) -> Outcome:
        """Nothing that it started outlives the call."""

    @abstractmethod
    def deployment_folder(self, name: str) -> str:
        """The usual folder for a deployment of this name."""

    @abstractmethod
    def install(self, files: Mapping[str, Path], folder: str) -> None:
        """Leaves the files in this folder under these names, in their order, and replaces none of the user's."""

    @abstractmethod
    def way_to_start(self, path: str) -> list[str]:
        """The command with which the user starts this program of the device from here, on a terminal."""

    @abstractmethod
    def forwarding(self, port: int, device_port: int) -> AbstractContextManager[None]:
        """For the length of the block, this machine's loopback port leads to the device's."""

    @abstractmethod
    def has_library(self, name: str) -> bool:
        """Whether the system provides this shared library, or this loader if `name` is a path."""

    @abstractmethod
    def discard(self, paths: Sequence[str]) -> None:
        """Removes the device's copies of pushed files."""

    @contextmanager
    def holding(self, contents: Mapping[str, bytes]) -> Iterator[dict[str, str]]:
        """Puts small files on the device for the length of the block, and yields their paths by name."""
        with TemporaryDirectory(prefix="tmac-") as folder:
            for name, content in contents.items():
                Path(folder, name).write_bytes(content)
            paths = self.push([Path(folder, name) for name in contents])
            try:
                yield dict(zip(contents, paths, strict=True))
            finally:
                self.discard(paths)
