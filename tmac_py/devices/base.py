"""The one interface that tuning, running and validation are written against."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from tmac_py.devices.process import Listener, Outcome
from tmac_py.values.cpu import Cpu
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

    @property
    def isa(self) -> Isa:
        return best_isa(self.arch, self.cpu.features)


@dataclass(frozen=True, slots=True)
class Command:
    arguments: Sequence[str]
    timeout: float
    environment: Mapping[str, str] = field(default_factory=dict)
    cpus: Sequence[int] = ()
    """The only cores that it may use; empty for all."""


class Device(ABC):
    name: str
    """As given to --device."""

    @abstractmethod
    def describe(self) -> Description:
        """Asks the device now. `description` is the first answer."""

    @cached_property
    def description(self) -> Description:
        return self.describe()

    @abstractmethod
    def push(self, files: Sequence[Path]) -> list[str]:
        """Makes the files available, and returns their paths on the device. Neighbours stay neighbours."""

    @abstractmethod
    def pull(self, path: str, destination: Path) -> None: ...

    @abstractmethod
    def run(self, command: Command, on_stdout: Listener | None = None) -> Outcome:
        """Runs with no input. Nothing that it started outlives the call."""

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
