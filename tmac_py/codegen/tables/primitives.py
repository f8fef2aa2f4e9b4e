"""Each instruction set's primitives for the `tables` family: splitting nibbles, looking up and summing.

A lane is one row's `2 * quads` bytes: a first half and a second half, each with one byte for each quad. The two halves
hold two bit planes of a row, or one plane of two rows, and `values` are their multipliers.
"""

from abc import ABC, abstractmethod

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.codegen.planes import PlaneGeometry, PlaneValues
from tmac_py.values.isa import Isa
from tmac_py.values.variants import Splitting, Summing, TableVariant


class TablePrimitives(ABC):
    weighs_late = False
    """If set, `accumulate` ignores the values and `weigh` applies them once a block."""
    has_few_registers = False
    """If set, the product may order its lookups to keep the tables in registers, and not the indices."""

    def __init__(self, isa: Isa, variant: TableVariant, streams: int) -> None:
        """`streams` is the number of code vectors in a chunk of all the tiles in flight."""
        self.isa, self.variant, self.geometry = isa, variant, PlaneGeometry.of(isa)
        self.sums_by_dot = variant.summing is Summing.DOT
        self.bytes = f"int8x{isa.vector_bytes}"
        self.shorts = f"int16x{isa.vector_bytes // 2}"
        self.ints = f"int32x{self.geometry.lanes}"
        self.floats = f"float32x{self.geometry.lanes}"
        self.sums = self.ints if self.sums_by_dot else self.shorts

    def empty(self) -> Expr:
        return ir.constant(0, self.sums)

    def split(self, codes: Expr, stream: int) -> tuple[Expr, Expr]:
        """index[i] = nibble[i] + 16 * (i % quads), for the low and the high nibbles."""
        shifted = ir.view(ir.view(codes, self.shorts) >> ir.constant(4, self.shorts), self.bytes)
        offsets = ir.pattern([16 * quad for quad in range(self.geometry.quads)], self.bytes)
        mask = ir.constant(15, self.bytes)
        return ir.let(codes & mask | offsets), ir.let(shifted & mask | offsets)

    def load_table(self, tables: Memory, offset: ir.Index) -> Expr:
        """The tables of `quads` quads, repeated to fill a vector."""
        size = 16 * self.geometry.quads
        loaded = tables.load(offset, f"int8x{size}")
        return ir.let(ir.shuffle([loaded], [i % size for i in range(self.isa.vector_bytes)]))

    def value_bytes(self, values: PlaneValues) -> Expr:
        return ir.pattern([value for value in values for _ in range(self.geometry.quads)], self.bytes)

    def weigh(self, sums: Expr, values: PlaneValues) -> Expr:
        return sums * ir.pattern(values, self.sums)

    @abstractmethod
    def lookup(self, table: Expr, index: Expr) -> Expr:
        """found[i] = table[index[i]]"""

    @abstractmethod
    def accumulate(self, sums: Expr, found: Expr, values: PlaneValues) -> Expr:
        """With n = 4 for a dot, whose sums are int32, and n = 2 for pairs, whose sums are int16:

        for i in range(len(found)):
            sums[i // n] += values[i // quads % 2] * found[i]
        """

    @abstractmethod
    def as_floats(self, sums: Expr) -> Expr:
        """Converts the sums exactly, to one float32 for each row."""

    @abstractmethod
    def unsigned_sides(self, found: Expr) -> Expr:
        """The int16 sum of each half of each lane, or where a lane has only 16 bits, its second half."""


class Avx2Tables(TablePrimitives):
    has_few_registers = True

    def lookup(self, table: Expr, index: Expr) -> Expr:
        return ir.intrinsic(self.bytes, "x86.avx2.pshuf.b", table, index)

    def accumulate(self, sums: Expr, found: Expr, values: PlaneValues) -> Expr:
        # At most 16 quads * 15 * 127 = 30480 a block, so int16 holds it.
        return sums + ir.intrinsic(self.shorts, "x86.avx2.pmadd.ub.sw", self.value_bytes(values), found)

    def as_floats(self, sums: Expr) -> Expr:
        return ir.cast(sums, self.floats)

    def unsigned_sides(self, found: Expr) -> Expr:
        # A shift would do, but the lookups keep its pipes busy.
        return ir.intrinsic(self.shorts, "x86.avx2.pmadd.ub.sw", found, self.value_bytes((0, 1)))


class Avx512Tables(TablePrimitives):
    def lookup(self, table: Expr, index: Expr) -> Expr:
        return ir.intrinsic(self.bytes, "x86.avx512.permvar.qi.512", table, index)

    def accumulate(self, sums: Expr, found: Expr, values: PlaneValues) -> Expr:
        if self.sums_by_dot:
            return ir.intrinsic(self.ints, "x86.avx512.vpdpbusd.512", sums, self.value_bytes(values), found)
        return sums + ir.intrinsic(self.shorts, "x86.avx512.pmaddubs.w.512", self.value_bytes(values), found)

    def as_floats(self, sums: Expr) -> Expr:
        if not self.sums_by_dot:
            sums = ir.intrinsic(self.ints, "x86.avx512.pmaddw.d.512", sums, ir.constant(1, self.shorts))
        return ir.cast(sums, self.floats)

    def unsigned_sides(self, found: Expr) -> Expr:
        return ir.intrinsic(self.shorts, "x86.avx512.pmaddubs.w.512", found, self.value_bytes((1, 1)))


class NeonTables(TablePrimitives):
    def __init__(self, isa: Isa, variant: TableVariant, streams: int) -> None:
        super().__init__(isa, variant, streams)
        self.weighs_late = not self.sums_by_dot
        self._indices = [Register(ir.pattern([0, 16], self.bytes)) for _ in range(streams)]

    def split(self, codes: Expr, stream: int) -> tuple[Expr, Expr]:
        low_nibbles, offsets = codes & ir.constant(15, self.bytes), ir.pattern([0, 16], self.bytes)
        if self.variant.splitting is Splitting.MASK:
            shifted = ir.view(ir.view(codes, "uint8x16") >> ir.constant(4, "uint8x16"), self.bytes)
            return ir.let(low_nibbles | offsets), ir.let(shifted | offsets)
        # `sri`: index[i] = index[i] & 0xF0 | codes[i] >> 4. The last index's offsets stay, so it is one instruction.
        high = ir.let(ir.intrinsic(self.bytes, "aarch64.neon.vsri", self._indices[stream].get(), codes, 4))
        self._indices[stream].set(high)
        if self.variant.splitting is Splitting.SELECT:  # `bif` spares the shift pipes, but LLVM often adds a move to it
            return ir.let(low_nibbles | high & ir.constant(-16, self.bytes)), high
        # `sli`: index[i] = codes[i] & 0x0F | (i % 2) << 4
        return ir.let(ir.intrinsic(self.bytes, "aarch64.neon.vsli", codes, ir.pattern([0, 1], self.bytes), 4)), high

    def load_table(self, tables: Memory, offset: ir.Index) -> Expr:
        return tables.load(offset, self.bytes), tables.load(offset + 16, self.bytes)

    def lookup(self, table: Expr, index: Expr) -> Expr:
        return ir.intrinsic(self.bytes, "aarch64.neon.tbl2", *table, index)

    def accumulate(self, sums: Expr, found: Expr, values: PlaneValues) -> Expr:
        if self.sums_by_dot:
            return ir.intrinsic(self.ints, "aarch64.neon.sdot", sums, found, self.value_bytes(values))
        return sums + ir.intrinsic(self.shorts, "aarch64.neon.saddlp", found)

    def empty(self) -> Expr:
        """Starting the sums at `ir.ROUNDER` makes the conversion a subtraction, which costs half of an `scvtf`."""
        return ir.view(ir.constant(ir.ROUNDER, self.floats), self.ints) if self.sums_by_dot else super().empty()

    def as_floats(self, sums: Expr) -> Expr:
        if self.sums_by_dot:
            return ir.view(sums, self.floats) - ir.constant(ir.ROUNDER, self.floats)
        return ir.cast(ir.intrinsic(self.ints, "aarch64.neon.saddlp", sums), self.floats)

    def unsigned_sides(self, found: Expr) -> Expr:
        return ir.intrinsic(self.shorts, "aarch64.neon.uaddlp", found)


TABLE_PRIMITIVES: dict[str, type[TablePrimitives]] = {"avx2": Avx2Tables, "avx512": Avx512Tables, "neon": NeonTables}
