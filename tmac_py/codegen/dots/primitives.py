"""Each instruction set's primitives for the `dots` family: multiplying unpacked codes by a pair of tokens.

A *slice* is the columns that one instruction multiplies: a byte for each code of a tile, in two vectors. The lanes of
four *accumulators* cover the tile's rows for the two tokens.
"""

from abc import ABC, abstractmethod
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.codegen.planes import HALVES, PlaneGeometry
from tmac_py.values.isa import Isa
from tmac_py.values.variants import DotVariant, Variant

ACCUMULATORS = range(4)


class DotPrimitives(ABC):
    has_few_registers = False
    """LLVM then spills unless a block's slices are a loop."""
    has_16_bit_sums = False

    def __init__(self, isa: Isa) -> None:
        self.geometry = PlaneGeometry.of(isa)
        self.block_slices = BLOCK_COLS // (2 * self.geometry.quads)
        self.bytes, self.floats = f"int8x{isa.vector_bytes}", f"float32x{self.geometry.lanes}"

    def places(self, accumulator: int) -> list[tuple[int, int]]:
        """The row and the token of each lane."""
        half, token = list(product(HALVES, (0, 1)))[accumulator]
        return [(half * self.geometry.lanes + lane, token) for lane in range(self.geometry.lanes)]

    def arrange(self, vectors: list[Expr]) -> list[Expr]:
        """The four vectors of two slices, as `multiply` wants them."""
        return vectors

    @abstractmethod
    def empty(self) -> Expr: ...

    @abstractmethod
    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        """Adds two slices, whose activations lie at `offset`, eight bytes for each token.

        for each accumulator, and each (row, token) of its places:
            for col in the two slices:
                sum += code[row, col] * q[token, col]
        """

    @abstractmethod
    def as_floats(self, sums: Expr) -> Expr: ...


class Avx2Dots(DotPrimitives):
    has_few_registers = has_16_bit_sums = True

    def empty(self) -> Expr:
        return ir.constant(0, "uint16x16")

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        """`vpmaddubsw`: found[row] = code[row, 0] * q[0] + code[row, 1] * q[1]"""
        for slice in (0, 1):
            words = [inputs.load(offset + 8 * token + 4 * slice, "int32") for token in (0, 1)]
            pairs = product(codes[2 * slice :][:2], [ir.let(ir.view(ir.splat(word, 8), self.bytes)) for word in words])
            found = [ir.intrinsic("int16x16", "x86.avx2.pmadd.ub.sw", *pair) for pair in pairs]
            sums = [ir.let(total + ir.view(more, "uint16x16")) for total, more in zip(sums, found, strict=True)]
        return sums

    def as_floats(self, sums: Expr) -> Expr:
        return ir.cast(ir.view(sums, "int16x16"), self.floats)


class Avx512Dots(DotPrimitives):
    def empty(self) -> Expr:
        return ir.constant(0, "int32x16")

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        """`vpdpbusd`: sums[row] += sum(code[row, col] * q[col] for col in range(4))"""
        sums = list(sums)
        for slice, token in product((0, 1), (0, 1)):
            q = ir.let(ir.view(ir.splat(inputs.load(offset + 8 * token + 4 * slice, "int32"), 16), self.bytes))
            for half in HALVES:
                operands = sums[2 * half + token], codes[2 * slice + half], q
                sums[2 * half + token] = ir.let(ir.intrinsic("int32x16", "x86.avx512.vpdpbusd.512", *operands))
        return sums

    def as_floats(self, sums: Expr) -> Expr:
        return ir.cast(sums, self.floats)


class NeonDots(DotPrimitives):
    def empty(self) -> Expr:
        """Starting the sums at `ir.ROUNDER` makes the conversion to float a subtraction."""
        return ir.view(ir.constant(ir.ROUNDER, self.floats), "int32x4")

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        """`sdot`: sums[row] += sum(code[row, col] * q[col] for col in range(4))"""
        words, sums = inputs.load(offset, "int32x4"), list(sums)
        for slice, (index, (half, token)) in product((0, 1), enumerate(product(HALVES, (0, 1)))):
            q = ir.view(ir.shuffle([words], [2 * token + slice] * 4), self.bytes)
            sums[index] = ir.let(ir.intrinsic("int32x4", "aarch64.neon.sdot", sums[index], codes[2 * slice + half], q))
        return sums

    def as_floats(self, sums: Expr) -> Expr:
        return ir.view(sums, self.floats) - ir.constant(ir.ROUNDER, self.floats)


class NeonMatrixDots(NeonDots):
    def places(self, accumulator: int) -> list[tuple[int, int]]:
        return list(product((2 * accumulator, 2 * accumulator + 1), (0, 1)))

    def arrange(self, vectors: list[Expr]) -> list[Expr]:
        """Each vector gets all eight columns of two rows."""
        words = [ir.view(vector, "int32x4") for vector in vectors]
        row_pairs = [ir.shuffle(words[half::2], [row, 4 + row, row + 1, 5 + row]) for half in HALVES for row in (0, 2)]
        return [ir.view(pair, self.bytes) for pair in row_pairs]

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        """`smmla`, for two rows: sums[row, token] += sum(code[row, col] * q[token, col] for col in range(8))"""
        q = inputs.load(offset, self.bytes)
        return [ir.intrinsic("int32x4", "aarch64.neon.smmla", sums[i], codes[i], q) for i in ACCUMULATORS]


DOT_PRIMITIVES: dict[tuple[str, Variant], type[DotPrimitives]] = {
    ("avx2", DotVariant()): Avx2Dots,
    ("avx512", DotVariant()): Avx512Dots,
    ("neon", DotVariant()): NeonDots,
    ("neon", DotVariant(uses_mmla=True)): NeonMatrixDots,
}
