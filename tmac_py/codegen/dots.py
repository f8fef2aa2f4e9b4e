"""What each instruction set contributes to the direct product: multiplying unpacked codes by a pair of tokens.

Codes come in *steps*: two vectors, which hold a few columns of a whole tile. Sums go to four *cells*, which are vectors
whose lanes cover the tile's rows for the two tokens.
"""

from abc import ABC, abstractmethod
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.frame import HALVES
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.codegen.isa import Isa

BLOCK_COLS = 32  # share one int8 step; with more, one outlier would cost the rest too much precision
CELLS = range(4)


class Dots(ABC):
    copies = 1
    """How often each step's activations are stored in a row, to suit a broadcasting load."""
    is_rolled = False
    """With few registers, LLVM spills unless a block's steps are a loop."""
    is_narrow = False
    """Its sums have 16 bits, which 4-bit codes fit only if they count from -8."""

    def __init__(self, isa: Isa) -> None:
        self.isa, self.step_cols = isa, 2 * isa.quads
        self.bytes, self.floats = f"int8x{isa.vector_bytes}", f"float32x{isa.lanes}"
        self.block_bytes = 2 * BLOCK_COLS * self.copies

    def lanes(self, cell: int) -> list[tuple[int, int]]:
        """The row and the token of each lane."""
        half, token = list(product(HALVES, (0, 1)))[cell]
        return [(half * self.isa.lanes + lane, token) for lane in range(self.isa.lanes)]

    def arrange(self, vectors: list[Expr]) -> list[Expr]:
        """The four vectors of two steps, as `multiply` wants them."""
        return vectors

    @abstractmethod
    def empty(self) -> Expr: ...

    @abstractmethod
    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        """Adds two steps to each cell. Their activations lie at `offset`, eight bytes for each token."""

    @abstractmethod
    def as_floats(self, sums: Expr) -> Expr: ...


class Avx2Dots(Dots):
    copies = 2  # broadcasting four bytes is a plain load, and two bytes a shuffle as well
    is_narrow = is_rolled = True

    def empty(self) -> Expr:
        return ir.constant(0, "uint16x16")

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        for step in (0, 1):
            words = [inputs.load(offset + 8 * token + 4 * step, "int32") for token in (0, 1)]
            pairs = product(codes[2 * step :][:2], [ir.let(ir.view(ir.splat(word, 8), self.bytes)) for word in words])
            found = [ir.intrinsic("int16x16", "x86.avx2.pmadd.ub.sw", *pair) for pair in pairs]
            sums = [ir.let(total + ir.view(more, "uint16x16")) for total, more in zip(sums, found, strict=True)]
        return sums

    def as_floats(self, sums: Expr) -> Expr:
        return ir.cast(ir.view(sums, "int16x16"), self.floats)


class NeonDots(Dots):
    def empty(self) -> Expr:
        return ir.view(ir.constant(ir.ROUNDER, self.floats), "int32x4")

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        words, sums = inputs.load(offset, "int32x4"), list(sums)
        for within, (cell, (half, token)) in product((0, 1), enumerate(product(HALVES, (0, 1)))):
            x = ir.view(ir.pick([words], [2 * token + within] * 4), self.bytes)
            sums[cell] = ir.let(ir.intrinsic("int32x4", "aarch64.neon.sdot", sums[cell], codes[2 * within + half], x))
        return sums

    def as_floats(self, sums: Expr) -> Expr:
        return ir.view(sums, self.floats) - ir.constant(ir.ROUNDER, self.floats)


class NeonMatrixDots(NeonDots):
    """`smmla` multiplies two rows by two tokens over eight columns."""

    def lanes(self, cell: int) -> list[tuple[int, int]]:
        return list(product((2 * cell, 2 * cell + 1), (0, 1)))

    def arrange(self, vectors: list[Expr]) -> list[Expr]:
        words = [ir.view(vector, "int32x4") for vector in vectors]
        row_pairs = [ir.pick(words[half::2], [row, 4 + row, row + 1, 5 + row]) for half in HALVES for row in (0, 2)]
        return [ir.view(pair, self.bytes) for pair in row_pairs]

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index) -> list[Expr]:
        x = inputs.load(offset, self.bytes)
        return [ir.intrinsic("int32x4", "aarch64.neon.smmla", sums[cell], codes[cell], x) for cell in CELLS]


def dots_of(isa: Isa, variant: str = "direct") -> Dots:
    kinds: dict[str, type[Dots]] = {"avx2": Avx2Dots, "neon": NeonMatrixDots if "mmla" in variant else NeonDots}
    return kinds[isa.family](isa)
