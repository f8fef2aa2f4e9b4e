"""Progress goes to stderr, so that stdout holds only results."""

import sys
from typing import Any

from tqdm import tqdm


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(description: str, total: float, **options: Any) -> "tqdm[Any]":
    """In a log file it reports rarely, and work that ends quickly shows no bar at all."""
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(
        desc=description, total=total, mininterval=interval, maxinterval=60, delay=1, file=sys.stderr, **options
    )
