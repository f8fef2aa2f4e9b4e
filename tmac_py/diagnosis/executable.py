"""What would go wrong with a program on its target, as far as its bytes tell."""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from tmac_py.base.errors import Fault
from tmac_py.diagnosis.elf import libraries_nearby, libraries_of, read_elf
from tmac_py.diagnosis.findings import Finding, finding
from tmac_py.diagnosis.target import Target
from tmac_py.values.layout import Layout

# The mask and the value of instructions that need each feature, and that compilers use whenever they have it.
_INSTRUCTIONS = {
    "asimddp": ("sdot", 0xBFE0FC00, 0x0E809400),
    "asimdhp": ("float16 fmla", 0xBFE0FC00, 0x0E400C00),
    "i8mm": ("smmla", 0xFFE0FC00, 0x4E80A400),
    "sve": ("SVE", 0xFF3FFC10, 0x2518E000),  # ptrue
}
_KERNEL_NAME = re.compile(rb"qgemm_lut_t\d+_int8_m(\d+)_k(\d+)_n1_b(\d)")


def holds(files: Sequence[Path], pattern: bytes | re.Pattern[bytes]) -> list[bytes]:
    """The distinct matches in any of the files, which may be gigabytes."""
    found: set[bytes] = set()
    for path in (path for path in files if path.stat().st_size):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            found |= {match[0] for _, match in zip(range(4096), re.finditer(pattern, data), strict=False)}
    return sorted(found)


def _features_used(path: Path) -> set[str]:
    with path.open("rb") as file:
        text = ELFFile(file).get_section_by_name(".text")
        code = text.data() if text and text["sh_size"] <= path.stat().st_size else b""
    words = np.frombuffer(code, "<u4", len(code) // 4)
    return {feature for feature, (_, mask, value) in _INSTRUCTIONS.items() if (words & mask == value).any()}


def _check_kernels(program: Path, files: Sequence[Path], layouts: Sequence[Layout]) -> Iterator[Finding]:
    if holds(files, rb"tmac\.format_version"):
        return
    if not holds(files, b"ggml_tmac_init"):
        if layouts:
            summary = f"{program} has no lookup-table kernels, and would misread or refuse INT_N tensors"
            yield finding("kernels-unused", program, summary, "Build it with T-MAC installed, or use `tmac build`")
        return
    if read_elf(program).arch == "aarch64" and holds(files, b"eb07ecf0"):
        summary = (
            f"{program} is llama.cpp build 3913, whose T-MAC loader writes into the read-only mapping of the model"
        )
        yield finding("segfault-loading", program, summary, "Pass --no-mmap, or use `tmac build`", "inferred")
    names = filter(None, map(_KERNEL_NAME.match, holds(files, _KERNEL_NAME)))
    kernels = {tuple(map(int, name.groups())) for name in names}
    for layout in layouts if kernels else ():  # a stripped program does not name its kernels
        if (layout.bm, layout.spec.cols, layout.spec.bits) not in kernels:
            summary = (
                f"Missing kernel: {program} has none for {layout.spec} with bm {layout.bm}, and would write garbage"
            )
            yield finding(
                "missing-kernel", program, summary, "Pack the model with that build's kcfg, or use `tmac build`"
            )
            return


def check_executable(program: Path, target: Target | None, layouts: Sequence[Layout]) -> Iterator[Finding]:
    """`layouts` are those of the model that it is meant to run, if one was given."""
    try:
        elf = read_elf(program)
        files = [program, *(libraries_of(program, target, ()) if target else libraries_nearby(program))]
    except Fault as fault:
        yield Finding.of_error(fault, program, "program")
        return
    if ".so" not in program.name and not os.access(program, os.X_OK):
        summary = f"{program} has no x bit, and adb pushes it so"
        yield finding("cannot-execute", program, summary, "chmod 755 it, and run it from /data/local/tmp", "reported")
    if elf.arch == "aarch64" and elf.is_static_bionic and 0 < elf.tls_alignment < 64:
        summary = f"{program} is linked statically with Bionic, and its TLS segment is aligned to under 64 bytes"
        yield finding("tls-alignment", program, summary, "Build for the highest API level, or link dynamically")
    if target and elf.arch == "aarch64":
        for feature in sorted(target.lacks & set().union(*map(_features_used, files))):
            summary = f"{program} has {_INSTRUCTIONS[feature][0]} instructions, and {target.name} lacks {feature}"
            fix = "Unless it checks the CPU before it uses them, build it with a lower -march or with +nosve"
            yield finding("illegal-instruction", program, summary, fix, "inferred")
    if target and target.soc and holds(files, rb"libQnnHtp\.so"):
        yield from check_htp_libraries(program, [program.parent], target.soc.htp)
    yield from _check_kernels(program, files, layouts)


def check_htp_libraries(source: Path, folders: Sequence[Path], htp: int | None) -> Iterator[Finding]:
    needed = ["libQnnHtp.so", "libQnnSystem.so", *(f"libQnnHtpV{htp}{end}.so" for end in ("Stub", "Skel") if htp)]
    if missing := [name for name in needed if not any((folder / name).is_file() for folder in folders)]:
        summary = f"The NPU needs {', '.join(missing)}, which {folders[0]} lacks"
        yield finding("qnn-libraries", source, summary, "Copy them there from the QNN SDK, all from one release")
