"""What each instruction set contributes to the product: splitting nibbles, looking up and summing.

A lane is one row's `2 * quads` bytes: a first half and a second half, each with one byte per quad.
`weights` multiplies the two halves, which hold two bit planes of a row, or one plane of two rows.
"""

from abc import ABC, abstractmethod

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.codegen.isa import Isa

Weights = tuple[int, int]


class Primitives(ABC):
    weighs_late = False
    """If set, `accumulate` ignores the weights and `weigh` applies them once a block."""
    has_few_registers = False

    def __init__(self, isa: Isa, variant: str, streams: int) -> None:
        """`streams` is the number of code vectors in a chunk of all the tiles in flight."""
        self.isa, self.variant = isa, variant
        self.dots = variant.startswith("dot")
        self.bytes = f"int8x{isa.vector_bytes}"
        self.shorts = f"int16x{isa.vector_bytes // 2}"
        self.ints = f"int32x{isa.lanes}"
        self.floats = f"float32x{isa.lanes}"
        self.sums = self.ints if self.dots else self.shorts

    def empty(self) -> Expr:
        return ir.constant(0, self.sums)

    def split(self, codes: Expr, stream: int) -> tuple[Expr, Expr]:
        """index[i] = nibble[i] + 16 * (i % quads), for the low and the high nibbles."""
        shifted = ir.view(ir.view(codes, self.shorts) >> ir.constant(4, self.shorts), self.bytes)
        offsets = ir.pattern([16 * quad for quad in range(self.isa.quads)], self.bytes)
        mask = ir.constant(15, self.bytes)
        return ir.let(codes & mask | offsets), ir.let(shifted & mask | offsets)

    def load_table(self, tables: Memory, offset: ir.Index) -> Expr:
        """The tables of `quads` quads, repeated to fill a vector."""
        size = 16 * self.isa.quads
        loaded = tables.load(offset, f"int8x{size}")
        return ir.let(ir.pick([loaded], [i % size for i in range(self.isa.vector_bytes)]))

    def weight_bytes(self, weights: Weights) -> Expr:
        return ir.pattern([weight for weight in weights for _ in range(self.isa.quads)], self.bytes)

    def weigh(self, sums: Expr, weights: Weights) -> Expr:
        return sums * ir.pattern(weights, self.sums)

    @abstractmethod
    def lookup(self, table: Expr, index: Expr) -> Expr:
        """found[i] = table[index[i]]"""

    @abstractmethod
    def accumulate(self, sums: Expr, found: Expr, weights: Weights) -> Expr:
        """Adds the weighted bytes to `sums`: four neighbours to an int32 with "dot", two to an int16 with "pairs"."""

    @abstractmethod
    def as_floats(self, sums: Expr) -> Expr:
        """Exactly, and one for each row."""


class Avx2(Primitives):
    has_few_registers = True

    def lookup(self, table: Expr, index: Expr) -> Expr:
        return ir.intrinsic(self.bytes, "x86.avx2.pshuf.b", table, index)

    def accumulate(self, sums: Expr, found: Expr, weights: Weights) -> Expr:
        # At most 16 quads * 15 * 127 = 30480 a block, so int16 holds it.
        return sums + ir.intrinsic(self.shorts, "x86.avx2.pmadd.ub.sw", self.weight_bytes(weights), found)

    def as_floats(self, sums: Expr) -> Expr:
        return ir.cast(sums, self.floats)


class Avx512(Primitives):
    def lookup(self, table: Expr, index: Expr) -> Expr:
        return ir.intrinsic(self.bytes, "x86.avx512.permvar.qi.512", table, index)

    def accumulate(self, sums: Expr, found: Expr, weights: Weights) -> Expr:
        if self.dots:
            return ir.intrinsic(self.ints, "x86.avx512.vpdpbusd.512", sums, self.weight_bytes(weights), found)
        return sums + ir.intrinsic(self.shorts, "x86.avx512.pmaddubs.w.512", self.weight_bytes(weights), found)

    def as_floats(self, sums: Expr) -> Expr:
        if not self.dots:
            sums = ir.intrinsic(self.ints, "x86.avx512.pmaddw.d.512", sums, ir.constant(1, self.shorts))
        return ir.cast(sums, self.floats)


class Neon(Primitives):
    def __init__(self, isa: Isa, variant: str, streams: int) -> None:
        super().__init__(isa, variant, streams)
        self.weighs_late = not self.dots
        self._splitting = variant.partition("-")[2]
        self._indices = [Register(ir.pattern([0, 16], self.bytes)) for _ in range(streams)]

    def split(self, codes: Expr, stream: int) -> tuple[Expr, Expr]:
        low_nibbles, offsets = codes & ir.constant(15, self.bytes), ir.pattern([0, 16], self.bytes)
        if self._splitting == "mask":
            shifted = ir.view(ir.view(codes, "uint8x16") >> ir.constant(4, "uint8x16"), self.bytes)
            return ir.let(low_nibbles | offsets), ir.let(shifted | offsets)
        # `sri` writes only the low nibbles of the last index, so its offsets stay: one instruction an index.
        high = ir.let(ir.intrinsic(self.bytes, "aarch64.neon.vsri", self._indices[stream].get(), codes, 4))
        self._indices[stream].set(high)
        if self._splitting == "select":  # `bif` spares the shift pipes, but LLVM often adds a move to it
            return ir.let(low_nibbles | high & ir.constant(-16, self.bytes)), high
        return ir.let(ir.intrinsic(self.bytes, "aarch64.neon.vsli", codes, ir.pattern([0, 1], self.bytes), 4)), high

    def load_table(self, tables: Memory, offset: ir.Index) -> Expr:
        return tables.load(offset, self.bytes), tables.load(offset + 16, self.bytes)

    def lookup(self, table: Expr, index: Expr) -> Expr:
        return ir.intrinsic(self.bytes, "aarch64.neon.tbl2", *table, index)

    def accumulate(self, sums: Expr, found: Expr, weights: Weights) -> Expr:
        if self.dots:
            return ir.intrinsic(self.ints, "aarch64.neon.sdot", sums, found, self.weight_bytes(weights))
        return sums + ir.intrinsic(self.shorts, "aarch64.neon.saddlp", found)

    def empty(self) -> Expr:
        """Summing on top of the rounder makes the conversion a subtraction, which costs half of an `scvtf`."""
        return ir.view(ir.constant(ir.ROUNDER, self.floats), self.ints) if self.dots else super().empty()

    def as_floats(self, sums: Expr) -> Expr:
        if self.dots:
            return ir.view(sums, self.floats) - ir.constant(ir.ROUNDER, self.floats)
        return ir.cast(ir.intrinsic(self.ints, "aarch64.neon.saddlp", sums), self.floats)


PRIMITIVES: dict[str, type[Primitives]] = {"avx2": Avx2, "avx512": Avx512, "neon": Neon}
