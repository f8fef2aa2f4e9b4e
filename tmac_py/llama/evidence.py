"""Reads from llama-cli's log whether the lookup-table kernels did the work."""

import re
from pathlib import Path

from tmac_py.errors import Fault


def is_own_build(program: Path) -> bool:
    """Whether it has the overlay, and so reads each tensor's tiling from the file."""
    return b"tmac.format_version" in program.read_bytes()


def own_lines(log: str) -> list[str]:
    return re.findall(r"^tmac: .*", log, re.MULTILINE)


def confirm_kernels(log: str, tensors: int) -> str:
    """Returns the evidence in words."""
    taken = re.search(r"tmac: (\d+) of \d+ INT_N tensors are on the lookup-table kernels \((.*)\)", log)
    ran = re.search(r"tmac: the lookup-table kernels ran (\d+) products", log)
    if taken and ran and int(taken[1]) == tensors:
        return f"{tensors} of {tensors} tensors ({taken[2]}), {ran[1]} products"
    if not taken and "ggml_tmac_init" in log:
        return "T-MAC's runtime started; it does not count its calls"
    seen = f"took {taken[1]} of {tensors} tensors and ran {ran[1] if ran else 0} products" if taken else "left no trace"
    raise Fault(
        "kernels-unused",
        f"The lookup-table kernels were not used: they {seen} in llama-cli's log",
        "Use the llama-cli that `tmac build` makes, or a T-MAC one built with -DGGML_TMAC=ON",
    )
