"""Horizontal sums of float vectors, for the kernels whose lanes are columns."""

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr


def _halved(a: Expr, b: Expr, distance: int) -> Expr:
    """Adds the lanes that lie `distance` apart. Of each such pair, the lower gets a's sum and the upper b's."""
    lanes = range(ir.lanes_of(a))
    stayed = [lane + len(lanes) * bool(lane & distance) for lane in lanes]
    return ir.let(ir.shuffle([a, b], stayed) + ir.shuffle([a, b], [lane ^ distance for lane in stayed]))


def lane_sums(vectors: list[Expr]) -> list[Expr]:
    """Lane i of the results, counted through all of them, is sum(vectors[i])."""
    while (lanes := ir.lanes_of(vectors[0])) > 4 and lanes >= 2 * len(vectors):
        vectors = [
            ir.let(ir.shuffle([x], range(lanes // 2)) + ir.shuffle([x], range(lanes // 2, lanes))) for x in vectors
        ]
    vectors = vectors + vectors[-1:] * (-len(vectors) % lanes)
    results = []
    for first in range(0, len(vectors), lanes):
        left = vectors[first : first + lanes]
        while distance := len(left) // 2:
            left = [_halved(left[i], left[i + distance], distance) for i in range(distance)]
        results += left
    return results
