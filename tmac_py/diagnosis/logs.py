"""Applies rules.toml to a log."""

import functools
import io
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from tmac_py.base.errors import Fault
from tmac_py.base.resources import read_toml
from tmac_py.base.text import capitalised
from tmac_py.devices.process import Outcome
from tmac_py.diagnosis.findings import Cause, Finding
from tmac_py.diagnosis.log_scan import REPEATS, Hit, Scanner

_RULES, _QNN = (read_toml(Path(__file__).with_name(f"{name}.toml")) for name in ("rules", "qnn"))
_STAGES = ("error", "death", "message", "symptom", "unknown")
_BUFFERS = r"(\S+) +(?:(model|KV|compute|output|RS) )?buffer size *= *([\d.]+)"
_SIGNALS = {
    "SIGILL": (4, "[Ii]llegal (?:hardware )?instruction|ILL_ILLOPC"),
    "SIGTRAP": (5, "Trace/breakpoint trap|[Tt]race trap"),
    "SIGABRT": (6, r"\bAborted\b|Abort trap|zsh: abort"),
    "SIGBUS": (7, "[Bb]us error"),
    "SIGFPE": (8, "Floating point exception"),
    "SIGKILL": (9, r"Killed(?: ?$|  |: 9)|zsh: killed"),
    "SIGSEGV": (11, "[Ss]egmentation fault"),
    "SIGTERM": (15, r"Terminated(?: ?$|  |: 15)|zsh: terminated"),
    "SIGSYS": (31, "[Bb]ad system call"),
}
_STATUS = r"(?i:status|exit(?:ed)?(?: with)?(?: code)?|return code)[ :=]+"
_MACROS = _RULES["marks"] | {
    name: rf"(?:\b{name}\b|{words}|{_STATUS}{128 + number}\b|\bsignal {number}\b)"
    for name, (number, words) in _SIGNALS.items()
}


def _expanded(rule: dict[str, Any]) -> str:
    pattern = rule["pattern"]
    return pattern if pattern == REPEATS else re.sub(r"\{([A-Za-z]\w+)\}", lambda name: _MACROS[name[1]], pattern)


@functools.cache
def _scanner() -> Scanner:
    wanted = dict.fromkeys([*_RULES["marks"].values(), *map(_expanded, _RULES["rule"])], 1)
    repeated = [_BUFFERS, *(_RULES["marks"][name] for name in ("command", "started", "finished", "complaint"))]
    return Scanner(wanted | dict.fromkeys(repeated, 64), _RULES["harmless"])


def _qnn_error(part: str, number: str) -> tuple[str, str, list[list[str]]]:
    code, is_later = int(number, 16 if number.startswith("0x") else 10) & 0xFFFF, int(part or 0) > 0
    area, name = _QNN["ranges"].get(str(code // 1000 * 1000)), _QNN["names"].get(str(code))
    summary = f"QNN error {code}" + (f" (QNN_{area}_ERROR_{name})" if name else f" (a {area} error)" if area else "")
    summary += f" while loading part {int(part) + 1} of the model" if part else ""
    return f"qnn-{code}", summary, _QNN["causes"]["later"] * is_later + _QNN["causes"].get(str(code), [])


def _own_error(kind: str, message: str) -> tuple[str, str, list[list[str]]]:
    """The last sentence of the message is the fix."""
    cause, _, fix = message.strip().rstrip(".").rpartition(". ")
    return kind, capitalised(cause or fix), [["confirmed", "", fix if cause else "Run the command again"]]


def _shortened(line: str) -> str:
    return line if len(line) <= 300 else f"{line[:150]} ... {line[-145:]}"


def _finding(rule: dict[str, Any], hit: Hit, source: str, program: str) -> Finding:
    kind, causes = rule["kind"], rule["causes"]
    signal = next((name for name in _SIGNALS if re.search(_MACROS[name], hit.text)), "a signal")
    summary = rule["summary"].format(*hit.groups, program=program, signal=signal)
    if kind == "qnn":
        kind, summary, causes = _qnn_error(*hit.groups)
    elif rule.get("own"):
        kind, summary, causes = _own_error(kind.format(*hit.groups), summary)
    return Finding(
        kind=kind,
        summary=summary,
        causes=tuple(Cause(*cause) for cause in causes),
        source=source,
        line=hit.line,
        evidence=_shortened(hit.text),
        is_fatal=rule["stage"] != "aside",
    )


@dataclass(frozen=True, slots=True)
class Log:
    source: str
    hits: dict[str, list[Hit]]

    def marked(self, mark: str) -> list[Hit]:
        return self.hits[_RULES["marks"][mark]]

    @property
    def buffers(self) -> list[Hit]:
        """llama.cpp's: the groups are the device, perhaps the purpose, and the MiB."""
        return self.hits[_BUFFERS]

    def _matches(self) -> list[tuple[dict[str, Any], Hit]]:
        return [
            (rule, self.hits[_expanded(rule)][0])
            for rule in _RULES["rule"]
            if self.hits[_expanded(rule)]
            and all(map(self.marked, rule.get("needs", ())))
            and not any(map(self.marked, rule.get("unless", ())))
        ]

    def _has_finished_after(self, hit: Hit) -> bool:
        """Whether the same run went on to its end."""
        starts = [x.line for x in self.marked("command") + self.marked("started") if x.line > hit.line]
        ends = [x.line for x in self.marked("finished") if x.line >= hit.line]
        has_begun = any(x.line <= hit.line for x in self.marked("started"))
        if not has_begun and not any(x.line > hit.line for x in self.marked("command")):
            starts = starts[1:]  # back ends start before the model loads
        return bool(ends) and all(start > ends[0] for start in starts)

    def _faults(self, has_ended_well: bool) -> tuple[list[tuple[dict[str, Any], Hit]], bool]:
        """The likeliest first, and whether the run survived them all."""
        faults = [(rule, hit) for rule, hit in self._matches() if rule["stage"] != "aside"]
        faults.sort(key=lambda pair: (_STAGES.index(pair[0]["stage"]), pair[1].line))
        failing = [
            (rule, hit)
            for rule, hit in faults
            if rule.get("lasts") or rule["stage"] == "symptom" or not (has_ended_well or self._has_finished_after(hit))
        ]
        # An unexplained end may well be due to an error that the run seemed to survive.
        is_explained = any(rule["stage"] != "unknown" for rule, _ in failing)
        return (failing if is_explained else faults), not failing

    def _first_error(self, last: Hit, faults: list[tuple[dict[str, Any], Hit]]) -> Hit:
        """Of the run that `last` is in. What follows a program's first error is mostly its consequences."""
        ends = [x.line for x in self.marked("command") + self.marked("finished") if x.line < last.line]
        errors = [*self.marked("complaint"), *(hit for rule, hit in faults if not rule["causes"])]
        return min((x for x in errors if x.line > max(ends, default=0)), key=lambda x: x.line, default=last)

    def survived(self) -> Hit | None:
        """A line that would explain a failure, in a run that did not fail."""
        faults, is_survived = self._faults(False)
        return next((hit for rule, hit in faults if is_survived and rule["stage"] == "error"), None)

    def findings(self, program: str = "The program", has_ended_well: bool = False) -> list[Finding]:
        """The first real error, if any, and then the separate problems. The caller may know how the run ended."""
        faults, is_survived = self._faults(has_ended_well)
        asides = [(rule, hit) for rule, hit in self._matches() if rule["stage"] == "aside"]
        found = [_finding(rule, hit, self.source, program) for rule, hit in ([] if is_survived else faults[:1])]
        if found and not found[0].causes:
            first = self._first_error(faults[0][1], faults)
            found[0] = replace(found[0], line=first.line, evidence=_shortened(first.text))
        return found + [_finding(rule, hit, self.source, program) for rule, hit in asides]


def read_log(stream: IO[bytes], source: str) -> Log:
    return Log(source, _scanner().scan(stream))


def log_of(outcome: Outcome, with_stdout: bool) -> Log:
    """A model's own text may say anything, so stdout is only for programs that write their errors there."""
    return read_log(io.BytesIO(b"\n".join([outcome.stderr, outcome.stdout * with_stdout, outcome.ending.encode()])), "")


def diagnose(outcome: Outcome, program: str) -> Fault:
    """For a run that is known to have failed, whatever its status."""
    for with_stdout in (bool(outcome.stop), True):
        found = [finding for finding in log_of(outcome, with_stdout).findings(program) if finding.is_fatal]
        if found and (found[0].causes or with_stdout):
            return found[0].as_fault()
    return Fault("unknown", f"{program} ended with no result ({outcome.ending.strip('- ')})", "Read the log")
