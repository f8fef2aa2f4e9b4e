"""numba's compiler, typed, with the options that every use here shares."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def jit(function: Function) -> Function:
    """Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning."""
    return cast(Function, numba.njit(parallel=True, cache=True, fastmath={"reassoc", "contract", "nsz"})(function))
