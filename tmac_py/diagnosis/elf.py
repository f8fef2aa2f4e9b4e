"""Checks that a user's program can start on a device, and finds the libraries that must travel with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import InterpSegment

from tmac_py.base.errors import Fault
from tmac_py.diagnosis.target import Target

_ARCHES = {"EM_AARCH64": "aarch64", "EM_X86_64": "x86_64", "EM_ARM": "32-bit ARM", "EM_386": "32-bit x86"}
_NEARBY = (".", "../lib", "../src", "../ggml/src")  # where llama.cpp's builds put their libraries
_REBUILD = "Cross-compile it for the device, or use tmac's own build"


@dataclass(frozen=True, slots=True)
class Elf:
    arch: str
    loader: str | None
    needed: tuple[str, ...]
    run_paths: tuple[str, ...]
    alignment: int
    tls_alignment: int
    is_static_bionic: bool


def read_elf(path: Path) -> Elf:
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            segments = list(elf.iter_segments())
            tags = [tag for x in segments if isinstance(x, DynamicSegment) for tag in x.iter_tags()]
            paths = [getattr(tag, "runpath", None) or getattr(tag, "rpath", "") for tag in tags]
            return Elf(
                arch=_ARCHES.get(elf["e_machine"], str(elf["e_machine"])),
                loader=next((x.get_interp_name() for x in segments if isinstance(x, InterpSegment)), None),
                needed=tuple(vars(tag)["needed"] for tag in tags if tag["d_tag"] == "DT_NEEDED"),
                run_paths=tuple(part for joined in paths for part in joined.split(":") if part),
                alignment=min(x["p_align"] for x in segments if x["p_type"] == "PT_LOAD"),
                tls_alignment=next((x["p_align"] for x in segments if x["p_type"] == "PT_TLS"), 0),
                is_static_bionic=not tags and elf.get_section_by_name(".note.android.ident") is not None,
            )
    except (ELFError, ValueError, OverflowError, OSError, AssertionError, StopIteration):
        raise Fault("wrong-abi", f"{path} is not a Linux or Android program, or is damaged", _REBUILD) from None


def _check_fits(path: Path, elf: Elf, device: Target) -> None:
    if elf.arch != device.arch:
        raise Fault("wrong-abi", f"{path} is built for {elf.arch}, and {device.name} is {device.arch}", _REBUILD)
    if elf.loader and not device.has_library(elf.loader):
        cause = f"{path} is built for another system: it needs the loader {elf.loader}, which {device.name} lacks"
        raise Fault("wrong-abi", cause, "Build it with the device's own toolchain (the NDK for Android), or statically")
    if elf.alignment < device.page_bytes:
        cause = f"{path} is aligned to {elf.alignment} bytes, and {device.name} has pages of {device.page_bytes}"
        raise Fault("page-size", cause, f"Link it with -Wl,-z,max-page-size={device.page_bytes}")


def libraries_nearby(program: Path) -> list[Path]:
    return libraries_of(program, Target(name="", soc=None, arch=read_elf(program).arch, page_bytes=0), ())


def libraries_of(program: Path, device: Target, library_folders: Sequence[Path]) -> list[Path]:
    """What the program needs, directly or not, that the device's system does not supply."""
    with program.open("rb") as file:
        if file.read(2) == b"#!":
            return []
    found: dict[str, Path | None] = {}
    pending = [program]
    while pending:
        path = pending.pop()
        elf = read_elf(path)
        _check_fits(path, elf, device)
        own = [Path(part.replace("$ORIGIN", str(path.parent))) for part in elf.run_paths]
        folders = [*library_folders, *(program.parent / name for name in _NEARBY), *own]
        for name in (name for name in elf.needed if name not in found):
            local = found[name] = next((x.resolve() / name for x in folders if (x / name).is_file()), None)
            if local:
                pending.append(local)
            elif not device.has_library(name):
                raise Fault(
                    "missing-library",
                    f"The shared library {name}, which {path.name} needs, is neither beside it nor on {device.name}",
                    "Copy it beside the program or name its folder with --lib-dir, or link statically",
                )
    return [path for path in found.values() if path]
