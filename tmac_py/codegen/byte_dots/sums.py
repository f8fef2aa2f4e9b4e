"""The integer sums of one run of columns, for several tokens at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tmac_py.codegen import ir
from tmac_py.codegen.byte_dots.primitives import Avx2Bytes, BytePrimitives, Turns, in_batches
from tmac_py.codegen.ir import Expr, Memory, Register

ByAccumulator = list[Expr]
Weights = Callable[[ir.Index], ByAccumulator]
"""The bytes of each turn of a run."""


@dataclass(frozen=True, slots=True)
class Run:
    ops: BytePrimitives
    inputs: Memory
    offsets: list[Expr]
    """Of each q that the weights are multiplied by. Each has sums of its own."""
    weights: Weights
    turns: int
    rolled: Callable[[int], ir.Index]

    def operands(self, turns: Sequence[ir.Index]) -> Iterator[list[Turns]]:
        """For each q, and each accumulator."""
        by_accumulator = list(zip(*map(self.weights, turns), strict=True))
        for offset in self.offsets:
            q = [self.ops.q(self.inputs, offset, turn) for turn in turns]
            yield [list(zip(own, q, strict=True)) for own in by_accumulator]


def add_run_unrolled(run: Run, sums: list[ByAccumulator]) -> list[ByAccumulator]:
    for turns in in_batches(range(run.turns), run.ops.turns_at_once):
        pairs = zip(sums, run.operands(turns), strict=True)
        sums = [[ir.let(run.ops.add_products(*x)) for x in zip(*pair, strict=True)] for pair in pairs]
    return sums


def add_run_in_a_loop(run: Run, sums: list[ByAccumulator]) -> list[ByAccumulator]:
    """Unrolled, AVX2's additions are reordered until they spill. The loop carries 16-bit sums if those can last."""
    ops, at_once = run.ops, min(run.ops.turns_at_once, run.turns)
    assert isinstance(ops, Avx2Bytes)
    if at_once <= 2:
        wide = [list(map(Register, own)) for own in sums]
        with ir.repeat(run.rolled(run.turns // at_once)) as index:
            turns = [index * at_once + more for more in range(at_once)]
            for total, operands in zip(chain(*wide), chain(*run.operands(turns)), strict=True):
                total.set(ops.add_products(total.get(), operands))
        return [[total.get() for total in own] for own in wide]
    for first in range(0, run.turns, at_once):
        narrow = [[Register(ir.constant(0, "int16x16")) for _ in own] for own in sums]
        with ir.repeat(run.rolled(at_once)) as turn:
            for total, (pair,) in zip(chain(*narrow), chain(*run.operands([first + turn])), strict=True):
                total.set(total.get() + ops.pairs(*pair))
        both = zip(sums, narrow, strict=True)
        sums = [[ir.let(a + ops.widened(b.get())) for a, b in zip(*own, strict=True)] for own in both]
    return sums
