"""Errors that name a cause and a fix."""


class TmacError(Exception):
    """The base of every error that tmac raises on purpose."""

    exit_status = 1
    kind: str | None = None
    """One of those in docs/reference.md. With None, a report names the fault after the check that met it."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}."


class InputError(TmacError, ValueError):
    """A file or an argument cannot be used."""

    exit_status = 2


class KcfgError(InputError):
    kind = "kcfg"


class MissingKernelError(InputError):
    kind = "missing-kernel"


class TruncatedModelError(InputError):
    kind = "truncated-model"


class ModelError(InputError):
    """A model's file has a fault of a kind that reports name."""

    def __init__(self, kind: str, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.kind, self.args = kind, (kind, cause, fix)


class Inference(ModelError):
    """One whose cause is the likeliest reading of a statistic."""


class Fault(TmacError):
    """Something went wrong in the runtime, on a device, or on the way to it."""

    kind: str

    def __init__(self, kind: str, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.kind, self.args = kind, (kind, cause, fix)


class RuinedError(TmacError):
    """Quantizing has left a model that no longer works."""


class ToolError(TmacError):
    """A compiler, a download or another program that tmac relies on failed."""
