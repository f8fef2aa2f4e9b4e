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


class ToolError(TmacError):
    """A compiler, a download or another program that tmac relies on failed."""
