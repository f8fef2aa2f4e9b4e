"""The block Hadamard rotation that llama.cpp applies to a layer's input. docs/formats.md describes it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.values.weights import Array

MAX_BLOCK_SIZE = 4096


def hadamard(size: int) -> Array:
    """Sylvester's, of 1 and -1. Divided by the root of its size, it is its own inverse."""
    matrix = np.ones((1, 1), np.int8)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


@dataclass(frozen=True, slots=True)
class Rotation:
    """Each of `modules` multiplies W D H by H D x. D holds the signs, and H repeats along the diagonal."""

    block_size: int
    signs: Mapping[int, tuple[int, ...]]
    """By the width of the input."""
    modules: frozenset[str]

    def __post_init__(self) -> None:
        size = self.block_size
        if not isinstance(size, int) or not 0 < size <= MAX_BLOCK_SIZE or size & (size - 1):
            raise _damaged(f"its block size is {size!r}, and no power of 2 up to {MAX_BLOCK_SIZE}")
        for width, signs in self.signs.items():
            if len(signs) != width or width % size or not set(signs) <= {-1, 1}:
                raise _damaged(f"its signs for a width of {width} are not that many, in whole blocks")

    def signs_for(self, width: int) -> tuple[int, ...]:
        if width not in self.signs:
            raise _damaged(f"it has no signs for a width of {width}")
        return self.signs[width]


def _damaged(reason: str) -> InputError:
    return InputError(f"The model's rotation is damaged: {reason}", "Download or quantize the model again")
