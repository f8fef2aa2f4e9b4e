"""Each instruction set's primitives for the `bytes` family: unpacking codes to bytes, and summing their products.

A *k-slice* is the columns that one instruction multiplies. An *accumulator* is a vector of results for one record.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add, or_

from tmac_py.codegen import ir
from tmac_py.codegen.byte_dots.layout import Field
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.values.instructions import Instruction
from tmac_py.values.isa import Isa
from tmac_py.values.variants import Family

_LARGEST_Q, _LARGEST_INT16 = 127, 32767

Operands = Sequence[tuple[Expr, Expr]]
"""The weights and the q of each of some k-slices."""


def _products_in_16_bits(largest_byte: int) -> int:
    """How many products an int16 can sum without overflow, rounded down to a power of two."""
    return 1 << (_LARGEST_INT16 // (largest_byte * _LARGEST_Q)).bit_length() - 1


def in_batches(items: Sequence[Expr], size: int) -> list[Sequence[Expr]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


class BytePrimitives(ABC):
    slice_cols = 4
    empty = 0.0
    """An empty integer sum has the bits of this float32."""
    slices_at_once = 1
    """The k-slices that one call of `add_products` is given. Its 16-bit sums hold no more."""

    def __init__(self, isa: Isa, bias: int) -> None:
        self.lanes, self.bias = isa.vector_bytes // 4, bias
        self.bytes, self.ints, self.floats = f"int8x{isa.vector_bytes}", f"int32x{self.lanes}", f"float32x{self.lanes}"
        self.largest_byte = 2 * self.bias - 1 if self.bias else 128

    def _shifted(self, vector: Expr, left: int) -> Expr:
        """x86 shifts nothing narrower than 16 bits, so a mask has to remove what crosses over."""
        shorts = f"uint16x{2 * self.lanes}"
        value, distance = ir.view(vector, shorts), ir.constant(abs(left), shorts)
        return ir.view(value << distance if left > 0 else value >> distance, self.bytes)

    def code(self, fields: Sequence[Field], vectors: Sequence[Expr]) -> Expr:
        """sum((vector >> vector_bit) % 2**bits << code_bit for each field and its vector), byte by byte."""
        if fields[0].bits == 8:
            return vectors[0]
        masks = (ir.constant((1 << x.bits) - 1 << x.code_bit, self.bytes) for x in fields)
        moved = (self._shifted(vector, x.code_bit - x.vector_bit) for x, vector in zip(fields, vectors, strict=True))
        return reduce(or_, (value & mask for value, mask in zip(moved, masks, strict=True)))

    def looked_up(self, table: Expr, codes: Expr) -> Expr:
        """table[codes], within each 16 bytes."""
        lookup = {16: "aarch64.neon.tbl1", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}[4 * self.lanes]
        return ir.intrinsic(self.bytes, lookup, table, codes)

    def table(self, levels: Sequence[int], bias: int) -> Expr:
        """(levels + bias) % 256"""
        return ir.pattern([(x + bias + 128) % 256 - 128 for x in levels], self.bytes)

    def stored_table(self, weights: Memory, offset: ir.Index, bias: int) -> Expr:
        """As `table`, for the levels that a tile stores, and a bias of 0 or 128."""
        return ir.let(weights.load(offset, self.bytes) ^ ir.constant(-bias, self.bytes))

    def high_bytes(self, even: Expr, odd: Expr) -> Expr:
        """The high bytes of two vectors of 16-bit lanes, interleaved."""
        shorts = ir.dtype_of(even)
        return ir.view(even >> ir.constant(8, shorts) | odd & ir.constant(0xFF00, shorts), self.bytes)

    def arrange(self, quads: list[list[Expr]]) -> list[Expr]:
        """Turns a k-slice's code vectors, by quad and part, into the vector that each accumulator multiplies."""
        return quads[0]

    def spread(self, by_part: Iterable[Expr]) -> list[Expr]:
        """Spreads a number for each row over the accumulators' lanes."""
        return list(by_part)

    def rows_of(self, token: int, accumulators: list[Expr]) -> list[Expr]:
        """The inverse of `spread`, for one token of the record."""
        return accumulators

    def number(self, inputs: Memory, offset: ir.Index) -> Expr:
        """Loads a float for each token, spread over an accumulator's lanes."""
        return ir.splat(inputs.load(offset, "float32"), self.lanes)

    def initial_sum(self, inputs: Memory, offset: ir.Index, accumulator: int) -> Expr:
        return ir.splat(inputs.load(offset, "int32"), self.lanes)

    def q(self, inputs: Memory, offset: ir.Index, k_slice: int) -> Expr:
        """A k-slice's activations, repeated for every row."""
        return ir.let(ir.view(ir.splat(inputs.load(offset + 4 * k_slice, "int32"), self.lanes), self.bytes))

    @abstractmethod
    def add_products(self, sums: Expr, k_slices: Operands) -> Expr:
        """for weights, q in k_slices: sums[row] += sum(weights[row, col] * q[col] for col in range(slice_cols))"""

    def as_floats(self, sums: Expr) -> Expr:
        return ir.cast(sums, self.floats)


class VnniBytes(BytePrimitives):
    def add_products(self, sums: Expr, k_slices: Operands) -> Expr:
        return ir.intrinsic(self.ints, f"x86.avx512.vpdpbusd.{32 * self.lanes}", sums, *k_slices[0])


class Avx2Bytes(BytePrimitives):
    def __init__(self, isa: Isa, bias: int) -> None:
        super().__init__(isa, bias)
        # Eight unsigned bits come only with q whose sums over two k-slices are bounded.
        self.slices_at_once = 2 if bias == 128 else _products_in_16_bits(self.largest_byte) // 2

    def pairs(self, weights: Expr, q: Expr) -> Expr:
        """`vpmaddubsw` needs one unsigned operand, so signed weights move their signs to q."""
        if not self.bias:
            weights, q = (ir.intrinsic(self.bytes, "x86.avx2.psign.b", side, weights) for side in (weights, q))
        return ir.intrinsic("int16x16", "x86.avx2.pmadd.ub.sw", weights, q)

    def widened(self, pairs: Expr) -> Expr:
        return ir.intrinsic(self.ints, "x86.avx2.pmadd.wd", pairs, ir.constant(1, "int16x16"))

    def add_products(self, sums: Expr, k_slices: Operands) -> Expr:
        return sums + self.widened(reduce(add, (self.pairs(*k_slice) for k_slice in k_slices)))


class NeonBytes(BytePrimitives):
    """With `sdot`."""

    empty = ir.ROUNDER

    def _shifted(self, vector: Expr, left: int) -> Expr:
        value, distance = ir.view(vector, "uint8x16"), ir.constant(abs(left), "uint8x16")
        return ir.view(value << distance if left > 0 else value >> distance, self.bytes)

    def code(self, fields: Sequence[Field], vectors: Sequence[Expr]) -> Expr:
        """The fields of a split code are gathered at the top of the byte, each by one `sri`."""
        if len(fields) == 1:
            return super().code(fields, vectors)
        bits, gathered = fields[0].code_bit + fields[0].bits, vectors[0]
        for field, vector in zip(fields[1:], vectors[1:], strict=True):
            at_the_top, filled = self._shifted(vector, 8 - field.vector_bit - field.bits), bits - field.code_bit
            gathered = ir.intrinsic(self.bytes, "aarch64.neon.vsri", gathered, at_the_top, filled - field.bits)
        return self._shifted(gathered, bits - 8)

    def high_bytes(self, even: Expr, odd: Expr) -> Expr:
        return ir.shuffle(
            [ir.view(x, self.bytes) for x in (even, odd)], [i // 2 * 2 + 1 + i % 2 * 16 for i in range(16)]
        )

    def initial_sum(self, inputs: Memory, offset: ir.Index, accumulator: int) -> Expr:
        return inputs.load(offset + 16 * accumulator, self.ints)

    def q(self, inputs: Memory, offset: ir.Index, k_slice: int) -> Expr:
        return ir.view(ir.shuffle([inputs.load(offset + k_slice // 4 * 16, self.ints)], [k_slice % 4] * 4), self.bytes)

    def add_products(self, sums: Expr, k_slices: Operands) -> Expr:
        return ir.intrinsic(self.ints, "aarch64.neon.sdot", sums, *k_slices[0])

    def as_floats(self, sums: Expr) -> Expr:
        """The sums start at `ir.ROUNDER`, so one subtraction converts them."""
        return ir.view(sums, self.floats) - ir.constant(ir.ROUNDER, self.floats)


class PlainNeonBytes(NeonBytes):
    """With `smlal`, on two rows at a time. Their columns are added up only when 16 bits would overflow."""

    def __init__(self, isa: Isa, bias: int) -> None:
        super().__init__(isa, bias)
        self.slices_at_once = _products_in_16_bits(self.largest_byte)

    def add_products(self, sums: Expr, k_slices: Operands) -> Expr:
        def two_rows(lanes: Sequence[int]) -> Expr:
            products = (
                ir.intrinsic("int16x8", "aarch64.neon.smull", *(ir.shuffle([x], lanes) for x in y)) for y in k_slices
            )
            return ir.intrinsic(self.ints, "aarch64.neon.saddlp", reduce(add, products))

        return sums + ir.intrinsic(self.ints, "aarch64.neon.addp", *map(two_rows, in_batches(range(16), 8)))


class NeonMatrixBytes(NeonBytes):
    """With `smmla`. An accumulator's lanes are two rows, each for the first token and for the second."""

    slice_cols = 8

    def arrange(self, quads: list[list[Expr]]) -> list[Expr]:
        by_part = [[ir.view(vector, self.ints) for vector in both] for both in zip(*quads, strict=True)]
        two_rows = (ir.shuffle(both, [row, 4 + row, row + 1, 5 + row]) for both in by_part for row in (0, 2))
        return [ir.let(ir.view(vector, self.bytes)) for vector in two_rows]

    def spread(self, by_part: Iterable[Expr]) -> list[Expr]:
        return [ir.let(ir.shuffle([part], [row, row, row + 1, row + 1])) for part in by_part for row in (0, 2)]

    def rows_of(self, token: int, accumulators: list[Expr]) -> list[Expr]:
        return [ir.shuffle(both, range(token, 8, 2)) for both in in_batches(accumulators, 2)]

    def number(self, inputs: Memory, offset: ir.Index) -> Expr:
        return inputs.load(offset, self.floats)

    def q(self, inputs: Memory, offset: ir.Index, k_slice: int) -> Expr:
        return inputs.load(offset + 16 * k_slice, self.bytes)

    def add_products(self, sums: Expr, k_slices: Operands) -> Expr:
        return ir.intrinsic(self.ints, "aarch64.neon.smmla", sums, *k_slices[0])


def byte_primitives(instruction: Instruction) -> type[BytePrimitives]:
    by_instruction: dict[Instruction, type[BytePrimitives]] = {
        Instruction.VPMADDUBSW: Avx2Bytes,
        Instruction.VPDPBUSD: VnniBytes,
        Instruction.SMLAL: PlainNeonBytes,
        Instruction.SDOT: NeonBytes,
        Instruction.SMMLA: NeonMatrixBytes,
    }
    return by_instruction[instruction]


def family_primitives(isa: Isa, family: Family) -> type[BytePrimitives]:
    return byte_primitives(Instruction.SMMLA if family is Family.BYTE_PAIRS else isa.byte_dot)
