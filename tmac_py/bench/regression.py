"""Lets pytest-benchmark record a ratio in place of a time."""

from collections.abc import Callable
from typing import Any


def record_ratio(benchmark: Any, measure: Callable[[], float], rounds: int) -> None:
    """A machine's speed drifts by more than any regression, and the ratio to a peer that is interleaved does not.

    So the fixture's clock stands still, and moves on by each ratio. Its comparisons then work as they do on times.
    """
    now = 0.0

    def one_round() -> None:
        nonlocal now
        now += measure()

    assert hasattr(benchmark, "_timer"), "this version of pytest-benchmark keeps its clock elsewhere"
    benchmark._timer = lambda: now
    benchmark.pedantic(one_round, rounds=rounds)
