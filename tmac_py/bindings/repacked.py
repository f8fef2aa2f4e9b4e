"""The repacked copy of each weight that is in use, kept for as long as the weight itself."""

import weakref

import numpy as np
from numpy.typing import NDArray

from tmac_py.bindings.c_api import Matrix
from tmac_py.compiler.host import host_isa
from tmac_py.values.layout import Layout
from tmac_py.values.tuning import Tuning

_matrices: dict[int, tuple[object, Matrix]] = {}
"""By the identity of their owners, which need not be hashable."""


def known_matrix(owner: object, stamp: object) -> Matrix | None:
    """`stamp` is all that the copy depends on besides its owner. Under another stamp the copy is out of date."""
    known = _matrices.get(id(owner))
    return known[1] if known and known[0] == stamp else None


def repack(owner: object, stamp: object, layout: Layout, int_n: NDArray[np.uint8], tuning: Tuning) -> Matrix:
    matrix = Matrix(host_isa(), layout, int_n, tuning)
    if id(owner) not in _matrices:
        weakref.finalize(owner, _matrices.pop, id(owner), None).atexit = False
    _matrices[id(owner)] = stamp, matrix
    return matrix


def forget(owner: object) -> None:
    _matrices.pop(id(owner), None)
