"""What is known of the device that files are meant for: all of it from the device, or some from its chip's name."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tmac_py.base.errors import InputError
from tmac_py.base.resources import TUNING, read_toml
from tmac_py.devices.base import Device

OPTIONAL_FEATURES = frozenset({"asimddp", "asimdhp", "i8mm", "sve"})
_ANDROID_LIBRARIES = re.compile(
    r"/system/bin/linker64|lib(c|m|dl|log|z|android|stdc\+\+|EGL|GLES\w+|vulkan|OpenCL|cdsprpc)\.so"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Soc:
    key: str
    name: str
    soc_model: int
    htp: int | None = None
    cores: int | None = None
    little: int = 0
    lacks: list[str] | None = None
    alias: str = ""
    laptop: bool = False

    def __str__(self) -> str:
        return f"{self.key} ({self.name})"


SOCS = [Soc(key=key, **fields) for key, fields in read_toml(TUNING / "socs.toml").items()]


def find_soc(text: str) -> Soc | None:
    """By its number, with or without a variant's suffix, or by its name."""

    def plain(name: str) -> str:
        return re.sub(r"snapdragon|[\s_-]", "", name.lower())

    by_name = (soc for soc in SOCS if plain(text) in (plain(soc.name), plain(soc.alias or soc.key)))
    return next(by_name, None) or next((soc for soc in SOCS if plain(text).startswith(plain(soc.key))), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """None is not known."""

    name: str
    soc: Soc | None
    arch: str = "aarch64"
    lacks: frozenset[str] = frozenset()
    cpus: frozenset[int] | None = None
    little_cpus: frozenset[int] = frozenset()
    page_bytes: int = 4096
    available_memory: int | None = None
    total_memory: int | None = None
    android_release: int | None = None
    has_library: Callable[[str], bool] = lambda _: True

    @classmethod
    def of_soc(cls, text: str) -> Self:
        if (soc := find_soc(text)) is None:
            raise InputError(f"{text!r} is no known chip", f"Give one of {', '.join(map(str, SOCS))}")
        return cls(
            name=str(soc),
            soc=soc,
            lacks=frozenset(soc.lacks or ()),
            cpus=frozenset(range(soc.cores)) if soc.cores else None,
            little_cpus=frozenset(range(soc.little)),
            has_library=lambda name: not soc.key.startswith("SM") or bool(_ANDROID_LIBRARIES.fullmatch(name)),
        )

    @classmethod
    def of_device(cls, device: Device, soc: str | None = None) -> Self:
        """`soc` names the chip of a device that does not."""
        found = device.description
        return cls(
            name=device.name,
            soc=cls.of_soc(soc).soc if soc else find_soc(found.soc) if found.soc else None,
            arch=found.arch,
            lacks=OPTIONAL_FEATURES - found.cpu.features,
            cpus=frozenset(found.cpu.cpus),
            little_cpus=frozenset(cpu for cluster in found.cpu.clusters if cluster.is_little for cpu in cluster.cpus),
            page_bytes=found.page_bytes,
            available_memory=found.available_memory,
            total_memory=found.total_memory,
            android_release=found.android_release,
            has_library=device.has_library,
        )
