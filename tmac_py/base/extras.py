"""Running a GGUF needs no torch, so that is an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from tmac_py.base.errors import ToolError

_OF_THE_EXTRA = ("greenlet", "sentencepiece", "tokenizers", "torch", "transformers")


@contextmanager
def naming_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _OF_THE_EXTRA:
            raise
        raise ToolError(
            f"This needs {error.name}, which tmac installs only on request",
            "Run `pip install '.[torch]'` in tmac's clone, or `pip install 'tmac-py[torch]'` without one",
        ) from None
