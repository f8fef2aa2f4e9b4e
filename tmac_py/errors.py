"""Errors that name a cause and a fix."""


class TmacError(Exception):
    """The base of every error that tmac raises on purpose."""

    exit_status = 1

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}."


class InputError(TmacError, ValueError):
    """A file or an argument cannot be used."""

    exit_status = 2


class Fault(TmacError):
    """Something went wrong on a device, or on the way to it. `kind` is one of those in docs/validation.md."""

    def __init__(self, kind: str, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.kind, self.args = kind, (kind, cause, fix)


class ToolError(TmacError):
    """A compiler, a download or another program that tmac relies on failed."""


def cause_and_fix(message: str) -> tuple[str, str]:
    """Splits a message of the C code, whose last sentence is the fix."""
    cause, _, fix = message.strip().rstrip(".").rpartition(". ")
    return (cause[:1].upper() + cause[1:], fix) if cause else (fix[:1].upper() + fix[1:], "Run the command again")


_KIND_BY_PHRASE = {
    "missing kernel": "missing-kernel",
    "wrong kernel": "wrong-kernel",
    "this cpu ": "cpu-features",
    "out of memory": "out-of-memory",
    "is truncated": "truncated-model",
    "the kcfg ": "kcfg",
}


def kind_of_cause(cause: str, otherwise: str) -> str:
    """The readers' messages are worded alike in C and in Python, and C's arrive only as text."""
    return next((kind for phrase, kind in _KIND_BY_PHRASE.items() if phrase in cause.lower()), otherwise)
