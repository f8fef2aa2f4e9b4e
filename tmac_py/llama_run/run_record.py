"""Reads from a program's log whether the lookup-table kernels did the work."""

import re
from dataclasses import dataclass
from pathlib import Path

from tmac_py.base.errors import Fault
from tmac_py.base.text import capitalised
from tmac_py.formats.model_file import ModelFile


def is_own_build(program: Path) -> bool:
    """Whether it has the overlay, and so reads each tensor's tiling from the file."""
    return b"tmac.format_version" in program.read_bytes()


def own_warnings(log: str) -> list[str]:
    """Raises if one of them is of a fault that the program has worked round."""
    found = re.findall(r"tmac: warning: (.*?)\.?(?: \[([a-z-]+)\])?$", log, re.MULTILINE)
    for text, kind in found:
        if kind:
            cause, _, fix = text.rpartition(". ")
            raise Fault(kind, capitalised(cause), fix)
    return [capitalised(text) for text, _ in found]


def reported_cores(log: str) -> str | None:
    """As in "4 threads pinned to cores 4-7"."""
    found = re.findall(r"tmac: (\d+ threads? (?:pinned to|on) cores? [\d,-]+)", log)
    return str(found[-1]) if found else None


def own_lines(log: str) -> list[str]:
    return re.findall(r"tmac: (?:\d|the |attention |core |warning|error).*", log)  # llama.cpp may have begun the line


@dataclass(frozen=True, slots=True)
class Evidence:
    tensors: int
    words: str


def confirm_kernels(log: str, model: ModelFile, is_expected: bool = True) -> Evidence:
    """They must have taken every INT_N tensor. Which stock matrices a model multiplies by, only llama.cpp knows.
    `is_expected` is whether any matrix should be on them."""
    lines = re.findall(r"tmac: (\d+) of \d+ (\w+) tensors are on the lookup-table kernels \((.*)\)", log)
    taken, ran = (
        {source: int(count) for count, source, _ in lines},
        re.search(r"lookup-table kernels ran (\d+) products", log),
    )
    counts = f"{sum(taken.values())} of {len(model.matrices)} tensors"
    share = re.search(r"lookup-table kernels hold (\d+%)", log)
    if not taken and "as repacking is turned off" in log and not model.layouts:
        return Evidence(0, "none, as asked: repacking is turned off")
    if not (taken or is_expected):
        return Evidence(0, "none, as expected: every matrix stays on ggml's kernels")
    if taken and ran and taken.get("INT_N", 0) == len(model.layouts):
        words = f"{counts} ({lines[0][2]}), {ran[1]} products" + (f", {share[1]} of the bytes" if share else "")
        return Evidence(sum(taken.values()), words)
    if not taken and model.layouts and "ggml_tmac_init" in log:
        return Evidence(len(model.layouts), "T-MAC's runtime started; it does not count its calls")
    seen = f"took {counts} and ran {ran[1] if ran else 0} products" if taken else "left no trace"
    raise Fault(
        "kernels-unused",
        f"The lookup-table kernels were not used: they {seen} in llama.cpp's log",
        "Use the llama-cli that `tmac build` makes, or a T-MAC one built with -DGGML_TMAC=ON",
    )
