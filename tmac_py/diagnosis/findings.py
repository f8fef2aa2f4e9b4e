"""What a diagnosis reports."""

from dataclasses import dataclass
from typing import Self

from tmac_py.base.errors import Fault, Inference, TmacError


@dataclass(frozen=True, slots=True)
class Cause:
    certainty: str
    """One of "confirmed", "reported" and "inferred"."""
    text: str
    """Empty if the finding's summary says it all."""
    fix: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    kind: str
    summary: str
    causes: tuple[Cause, ...]
    """The likeliest first. None at all means that the cause is unknown."""
    source: str
    line: int | None = None
    evidence: str = ""
    is_fatal: bool = True
    """If not, a run may well succeed, only worse."""

    @classmethod
    def of_error(cls, error: TmacError, source: object, otherwise: str) -> Self:
        kind, certainty = error.kind or otherwise, "inferred" if isinstance(error, Inference) else "confirmed"
        return cls(kind=kind, summary=error.cause, causes=(Cause(certainty, "", error.fix),), source=str(source))

    def as_fault(self) -> Fault:
        if not self.causes:
            return Fault(self.kind, f"{self.summary}: {self.evidence.rstrip('.')}", "Read the log")
        likeliest = self.causes[0]
        return Fault(self.kind, ". ".join(filter(None, [self.summary, likeliest.text])), likeliest.fix)


def finding(
    kind: str, source: object, summary: str, fix: str, certainty: str = "confirmed", is_fatal: bool = True
) -> Finding:
    """For a check of a file, whose summary is its evidence."""
    return Finding(
        kind=kind, summary=summary, causes=(Cause(certainty, "", fix),), source=str(source), is_fatal=is_fatal
    )
