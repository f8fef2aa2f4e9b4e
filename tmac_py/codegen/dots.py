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
    steps_at_once = 1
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
        """The vectors of `steps_at_once` steps, as `multiply` wants them."""
        return vectors

    @abstractmethod
    def empty(self) -> Expr: ...

    @abstractmethod
    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index, step: int) -> list[Expr]:
        """Adds to each cell. `offset` is that of the block, which has eight bytes for each token in turn."""

    @abstractmethod
    def as_floats(self, sums: Expr) -> Expr: ...


class Avx2Dots(Dots):
    copies = 2  # broadcasting four bytes is a plain load, and two bytes a shuffle as well
    is_narrow = True

    def empty(self) -> Expr:
        return ir.constant(0, "uint16x16")

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index, step: int) -> list[Expr]:
        at = offset + step // 2 * 16 + step % 2 * 4
        tokens = [ir.let(ir.view(ir.splat(inputs.load(at + 8 * token, "int32"), 8), self.bytes)) for token in (0, 1)]
        found = [ir.intrinsic("int16x16", "x86.avx2.pmadd.ub.sw", *pair) for pair in product(codes, tokens)]
        return [total + ir.view(more, "uint16x16") for total, more in zip(sums, found, strict=True)]

    def as_floats(self, sums: Expr) -> Expr:
        return ir.cast(ir.view(sums, "int16x16"), self.floats)


class NeonDots(Dots):
    steps_at_once = 2

    def empty(self) -> Expr:
        return ir.view(ir.constant(ir.ROUNDER, self.floats), "int32x4")

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index, step: int) -> list[Expr]:
        words, sums = inputs.load(offset + 8 * step, "int32x4"), list(sums)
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

    def multiply(self, sums: list[Expr], codes: list[Expr], inputs: Memory, offset: ir.Index, step: int) -> list[Expr]:
        x = inputs.load(offset + 8 * step, self.bytes)
        return [ir.intrinsic("int32x4", "aarch64.neon.smmla", sums[cell], codes[cell], x) for cell in CELLS]


def dots_of(isa: Isa, variant: str = "direct") -> Dots:
    kinds: dict[str, type[Dots]] = {"avx2": Avx2Dots, "neon": NeonMatrixDots if "mmla" in variant else NeonDots}
    return kinds[isa.family](isa)
