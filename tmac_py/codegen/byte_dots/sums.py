"""The integer sums of one sub-block, for several tokens at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tmac_py.codegen import ir
from tmac_py.codegen.byte_dots.primitives import Avx2Bytes, BytePrimitives, Operands, in_batches
from tmac_py.codegen.ir import Expr, Memory, Register

ByAccumulator = list[Expr]
Weights = Callable[[ir.Index], ByAccumulator]
"""Gives the weights' bytes for a k-slice of the sub-block."""


@dataclass(frozen=True, slots=True)
class SubBlock:
    ops: BytePrimitives
    inputs: Memory
    offsets: list[Expr]
    """The offset of each q that the weights are multiplied by. Each q has its own sums."""
    weights: Weights
    slice_count: int
    rolled: Callable[[int], ir.Index]

    def operands(self, k_slices: Sequence[ir.Index]) -> Iterator[list[Operands]]:
        """The operands of `add_products`, by q and accumulator."""
        by_accumulator = list(zip(*map(self.weights, k_slices), strict=True))
        for offset in self.offsets:
            q = [self.ops.q(self.inputs, offset, k_slice) for k_slice in k_slices]
            yield [list(zip(own, q, strict=True)) for own in by_accumulator]


def add_unrolled(work: SubBlock, sums: list[ByAccumulator]) -> list[ByAccumulator]:
    for k_slices in in_batches(range(work.slice_count), work.ops.slices_at_once):
        pairs = zip(sums, work.operands(k_slices), strict=True)
        sums = [[ir.let(work.ops.add_products(*x)) for x in zip(*pair, strict=True)] for pair in pairs]
    return sums


def add_in_a_loop(work: SubBlock, sums: list[ByAccumulator]) -> list[ByAccumulator]:
    """If unrolled, LLVM reorders AVX2's additions until they spill. The loop keeps 16-bit sums where those suffice."""
    ops, at_once = work.ops, min(work.ops.slices_at_once, work.slice_count)
    assert isinstance(ops, Avx2Bytes)
    if at_once <= 2:
        wide = [list(map(Register, own)) for own in sums]
        with ir.repeat(work.rolled(work.slice_count // at_once)) as index:
            k_slices = [index * at_once + more for more in range(at_once)]
            for total, operands in zip(chain(*wide), chain(*work.operands(k_slices)), strict=True):
                total.set(ops.add_products(total.get(), operands))
        return [[total.get() for total in own] for own in wide]
    for first in range(0, work.slice_count, at_once):
        narrow = [[Register(ir.constant(0, "int16x16")) for _ in own] for own in sums]
        with ir.repeat(work.rolled(at_once)) as k_slice:
            for total, (pair,) in zip(chain(*narrow), chain(*work.operands([first + k_slice])), strict=True):
                total.set(total.get() + ops.pairs(*pair))
        both = zip(sums, narrow, strict=True)
        sums = [[ir.let(a + ops.widened(b.get())) for a, b in zip(*own, strict=True)] for own in both]
    return sums
