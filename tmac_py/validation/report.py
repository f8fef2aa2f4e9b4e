"""The result of a validation, as text, JSON and JUnit."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tmac_py.base.manifest import fill_folder
from tmac_py.base.text import printable
from tmac_py.devices.throttling import Throttling

VERSION = 1
NOT_CHECKED = "NOT CHECKED"
CHECKS = ("device", "model", "program", "memory", "push", "run", "kernels", "output", "source")
REPORT_FILES = ("run.log", "report.txt", "report.json", "junit.xml")


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    name: str
    seconds: float
    detail: str = ""
    kind: str | None = None
    """Of the fault; None if the check passed."""
    cause: str | None = None
    fix: str | None = None

    @property
    def is_skipped(self) -> bool:
        return self.detail.startswith(NOT_CHECKED)


@dataclass(kw_only=True)
class Report:
    model: str
    device: str
    folder: Path
    """Holds report.txt, report.json, junit.xml and run.log."""
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    emulated: bool = False
    text: str | None = None
    tokens_per_second: float | None = None
    prompt_tokens_per_second: float | None = None
    cores: str | None = None
    """As in "4 threads pinned to cores 4-7"."""
    vitals: Throttling | None = None
    """Just after the run."""
    log: str = field(default="", repr=False)

    @property
    def fault(self) -> Check | None:
        return next((check for check in self.checks if check.kind), None)

    @property
    def passed(self) -> bool:
        return len(self.checks) == len(CHECKS) and self.fault is None

    def __str__(self) -> str:
        lines = [
            f"{'FAIL' if x.kind else '-' if x.is_skipped else 'ok':5} {x.name:8} {x.kind or x.detail}"
            for x in self.checks
        ]
        lines += [f"WARNING: {warning}" for warning in self.warnings]
        if self.text is not None:
            lines.append(f"text: {self.text[:400]!r}")
        if self.tokens_per_second is not None:
            prompt = f"prompt {self.prompt_tokens_per_second} tokens/s, " if self.prompt_tokens_per_second else ""
            how = "emulated, so no measure of speed" if self.emulated else "measured"
            lines.append(f"speed: {prompt}generation {self.tokens_per_second} tokens/s ({how})")
        if self.vitals and str(self.vitals):
            lines.append(f"state: {self.vitals}")
        if self.fault:
            lines += [f"cause: {self.fault.cause}.", f"fix: {self.fault.fix}."]
        verdict = f"{'PASSED' if self.passed else 'FAILED'} on {self.device}"
        warned = f", WITH {len(self.warnings)} WARNING{'S' * (len(self.warnings) > 1)}" if self.warnings else ""
        lines.append(f"{verdict}{warned}; the log and reports are in {self.folder}")
        return printable("\n".join(lines))

    def as_json(self) -> dict[str, Any]:
        fault = {key: getattr(self.fault, key, None) for key in ("kind", "cause", "fix")}
        values = asdict(self) | {"folder": str(self.folder), "log": str(self.folder / "run.log")}
        return {"version": VERSION, "passed": self.passed, **fault, **values}

    def as_junit(self) -> str:
        skipped, failures = CHECKS[len(self.checks) :], int(self.fault is not None)
        counts = {
            "tests": str(len(CHECKS)),
            "failures": str(failures),
            "errors": "0",
            "skipped": str(len(skipped) + sum(check.is_skipped for check in self.checks)),
        }
        suite = ElementTree.Element("testsuite", counts, name=printable(f"{self.model} on {self.device}"))
        for check in self.checks:
            case = ElementTree.SubElement(
                suite, "testcase", classname="tmac.validate", name=check.name, time=f"{check.seconds:.3f}"
            )
            if check.kind:
                message = printable(f"{check.cause}. {check.fix}.")
                ElementTree.SubElement(case, "failure", type=check.kind, message=message).text = message
            elif check.is_skipped:
                ElementTree.SubElement(case, "skipped", message=printable(check.detail))
        for name in skipped:
            case = ElementTree.SubElement(suite, "testcase", classname="tmac.validate", name=name)
            ElementTree.SubElement(case, "skipped", message="an earlier check failed")
        ElementTree.SubElement(suite, "system-out").text = printable(self.log[-65536:])
        return ElementTree.tostring(suite, encoding="unicode") + "\n"

    def save(self) -> None:
        contents = self.log, f"{self}\n", json.dumps(self.as_json(), indent=2) + "\n", self.as_junit()
        fill_folder(
            self.folder, {name: x.encode(errors="replace") for name, x in zip(REPORT_FILES, contents, strict=True)}
        )
