"""numba's compiler, typed, with the options that every use here shares."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numba

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_FAST_MATH = {"reassoc", "contract", "nsz"}


@functools.cache
def _start_threads() -> None:
    """Starting them resets OpenMP's thread count, which is torch's setting too."""
    if torch := sys.modules.get("torch"):
        threads = torch.get_num_threads()
        numba.get_num_threads()
        torch.set_num_threads(threads)


def jit(function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning."""
    compiled = numba.njit(parallel=True, cache=True, fastmath=_FAST_MATH)(function)

    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        _start_threads()
        compiled(*arguments, **options)

    return call


def callable_from_jit(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    compiled: Callable[Arguments, Result] = numba.njit(fastmath=_FAST_MATH, error_model="numpy")(function)
    return compiled
