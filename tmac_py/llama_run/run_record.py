"""The record that tmac's llama.cpp writes of a run, and the verdict on whether the kernels did the work.

kernels/ggml/record.h writes it, as JSON lines. The English log beside it is only for people.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tmac_py.base.errors import Fault
from tmac_py.base.text import capitalised
from tmac_py.devices.process import Outcome
from tmac_py.formats.model_file import ModelFile
from tmac_py.values.cpu import parse_cpus

ASK_FOR_RECORD = {"TMAC_RECORD": "1"}
"""For the program's environment."""
_VERSION = 1
_REBUILD = "Run `tmac build` with this tmac, and use the programs that it makes"
# Programs that write no record can be recognised only by their logs.
_T_MAC_STARTED = "ggml_tmac_init"
_OLDER_TMAC = re.compile(r"tmac: \d+ (of \d+ \w+ tensors are on the lookup-table|\w+ tensors? stays? on ggml's) ")


def is_own_build(program: Path) -> bool:
    """Whether it has the overlay, and so reads each tensor's tiling from the file."""
    return b"tmac.format_version" in program.read_bytes()


def events(outcome: Outcome, name: str) -> list[dict[str, Any]]:
    """The record's events of one kind, in order."""
    found = [json.loads(line) for line in outcome.events]
    if other := {event["version"] for event in found} - {_VERSION}:
        cause = f"The program writes version {max(other)} of the run record, and this tmac reads version {_VERSION}"
        raise Fault("program-version", cause, _REBUILD)
    return [event for event in found if event["event"] == name]


def run_warnings(outcome: Outcome) -> list[str]:
    """Raises if the program has worked round a fault."""
    for fault in events(outcome, "fault"):
        raise Fault(fault["kind"], capitalised(f"{fault['cause']}, so {fault['instead']}"), fault["fix"])
    texts = [*(event["text"] for event in events(outcome, "warning")), *outcome.warnings]
    return [capitalised(text.removesuffix(".")) for text in texts]


def reported_cores(outcome: Outcome) -> str | None:
    """As in "4 threads pinned to cores 4-7"."""
    if not (placements := events(outcome, "threads")):
        return None
    last = placements[-1]
    threads = "1 thread" if last["count"] == 1 else f"{last['count']} threads"
    cores = "core" if len(parse_cpus(last["cpus"]) or ()) == 1 else "cores"
    return f"{threads} {'pinned to' if last['are_pinned'] else 'on'} {cores} {last['cpus']}"


def own_lines(log: str) -> list[str]:
    """tmac's lines among llama.cpp's, to show to the user. Nothing is decided from them."""
    return re.findall(r"tmac: (?:\d|the |attention |core |warning|error).*", log)  # llama.cpp may have begun the line


@dataclass(frozen=True, slots=True)
class KernelUse:
    tensors: int
    words: str
    """For a report."""


def _schedules(taken: list[dict[str, Any]]) -> str:
    if taken[0]["table_bits"] == 16:
        return f"{taken[0]['isa']}, {sum(event['count'] for event in taken)} with 16-bit tables"
    return f"{taken[0]['isa']}, {sum(event['tuned'] for event in taken)} with tuned schedules"


def _kernels_unused(seen: str) -> Fault:
    return Fault(
        "kernels-unused",
        f"The lookup-table kernels were not used: they {seen}",
        "Use the llama-cli that `tmac build` makes, or a T-MAC one built with -DGGML_TMAC=ON",
    )


def _confirm_taken(outcome: Outcome, model: ModelFile, taken: list[dict[str, Any]]) -> KernelUse:
    taken = list({event["type"]: event for event in taken}.values())  # a model may be loaded twice
    by_type = {event["type"]: event["count"] for event in taken}
    counts = f"{sum(by_type.values())} of {len(model.matrices)} tensors"
    products = sum(event["count"] for event in events(outcome, "runs") if event["operation"] == "products")
    if not products or by_type.get("INT_N", 0) != len(model.layouts):
        raise _kernels_unused(f"took {counts} and ran {products} products")
    share = next(x["taken_bytes"] / x["bytes"] for x in events(outcome, "model") if x["taken_bytes"])
    words = f"{counts} ({_schedules(taken)}), {products} products, {share:.0%} of the bytes"
    return KernelUse(sum(by_type.values()), words)


def confirm_kernels(outcome: Outcome, model: ModelFile, is_expected: bool = True) -> KernelUse:
    """Raises unless the kernels took every INT_N tensor and ran. Which stock matrices a model multiplies by, only
    llama.cpp knows, so `is_expected` says whether any matrix should be on the kernels."""
    if taken := events(outcome, "taken"):
        return _confirm_taken(outcome, model, taken)
    if not outcome.events and _OLDER_TMAC.search(outcome.log):
        raise Fault("program-version", "The program is from an older tmac, which writes no record of a run", _REBUILD)
    if not model.layouts and any(not event["may_repack"] for event in events(outcome, "model")):
        return KernelUse(0, "none, as asked: repacking is turned off")
    if not is_expected:
        return KernelUse(0, "none, as expected: every matrix stays on ggml's kernels")
    if not outcome.events and model.layouts and _T_MAC_STARTED in outcome.log:
        return KernelUse(len(model.layouts), "T-MAC's runtime started; it does not count its calls")
    raise _kernels_unused("left no trace")
