"""Progress goes to stderr, so that stdout holds only results. No work stays silent for long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 7.0

_under_way: list[object] = []
_last_output = 0.0


def has_spoken() -> None:
    """For output that shows progress by itself, such as a model's text."""
    global _last_output
    _last_output = time.monotonic()


def note(message: str) -> None:
    has_spoken()
    tqdm.write(message, file=sys.stderr)


@contextmanager
def _heartbeat(speak: Callable[[float], None]) -> Iterator[None]:
    """Calls `speak` with the seconds so far whenever all has been quiet, unless more recent work is there to speak."""
    started, ended = time.monotonic(), threading.Event()

    def beat() -> None:
        while not ended.wait(QUIET_SECONDS / 14):
            if _under_way[-1:] == [ended] and time.monotonic() - _last_output >= QUIET_SECONDS:
                has_spoken()
                speak(time.monotonic() - started)

    if not _under_way:
        has_spoken()
    _under_way.append(ended)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        _under_way.remove(ended)
        ended.set()


def _so_far(description: str, seconds: float) -> str:
    return f"{description} ({tqdm.format_interval(seconds)} so far)"


@contextmanager
def working(description: str) -> Iterator[None]:
    """For work of unknown length. If it ends quickly, nothing is printed."""
    with _heartbeat(lambda seconds: note(_so_far(description, seconds))):
        yield


@contextmanager
def waiting() -> Iterator[None]:
    """For time in which silence is right, as while a user types or a server idles."""
    with _heartbeat(lambda _: None):
        yield


class Progress:
    def __init__(self, shown: "tqdm[Any]", done: float, total: float) -> None:
        self._shown, self.done, self.total, self.remark = shown, done, total, ""

    def update(self, more: float = 1) -> None:
        self._shown.set_postfix_str(self.remark, refresh=False)
        self.done, self._shown.total = self.done + more, self.total
        if self._shown.update(more):
            has_spoken()


@contextmanager
def bar(description: str, total: float, *, unit: str, leave: bool = True, initial: int = 0) -> Iterator[Progress]:
    """A bar on a terminal, and whole lines in a file. Work that ends quickly shows neither."""
    style: dict[str, Any] = {"unit": unit, "unit_scale": unit == "B", "initial": initial}
    is_terminal = sys.stderr.isatty()
    with tqdm(desc=description, total=total, delay=1, leave=leave, disable=not is_terminal, **style) as shown:
        progress = Progress(shown, initial, total)

        def speak(seconds: float) -> None:
            if is_terminal:
                shown.refresh()
            elif not progress.total:
                note(_so_far(description, seconds))
            else:
                counts = round(progress.done), round(progress.total)
                note(tqdm.format_meter(*counts, seconds, 0, description, postfix=progress.remark, **style))

        with _heartbeat(speak):
            yield progress
