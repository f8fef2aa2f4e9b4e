"""Rounds a pair of tokens to int8 for the direct product: q = round(x / step), with a step for each block."""

from itertools import product
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.activations import SMALLEST_PEAK, arguments, magnitude_bits, token_unit
from tmac_py.codegen.dots import BLOCK_COLS, Dots, dots_of
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.codegen.isa import Isa


class PairLayout:
    """Byte offsets within a pair of tokens. Each number is two words, one for each token.

    A group is its blocks of q; then each block's step and its sum of -8 * q, as two int16; then the group's sum of
    step * q and its sum of x. After all groups come the unit and the whole sum.
    """

    def __init__(self, dots: Dots, group_cols: int, groups: Expr) -> None:
        self.blocks, self._block_bytes = group_cols // BLOCK_COLS, dots.block_bytes
        self.unit = ir.let(self.codes(groups, 0))
        self.whole_sum = self.unit + 8

    def codes(self, group: Expr, block: ir.Index) -> Expr:
        return group * (self.blocks * (self._block_bytes + 16) + 16) + block * self._block_bytes

    def step(self, group: Expr, block: ir.Index) -> Expr:
        return self.codes(group, self.blocks) + 16 * block

    def bias(self, group: Expr, block: ir.Index) -> Expr:
        return self.step(group, block) + 8

    def rounded_sum(self, group: Expr) -> Expr:
        return self.step(group, self.blocks)

    def sum(self, group: Expr) -> Expr:
        return self.rounded_sum(group) + 8


def _stored_order(isa: Isa, copies: int) -> list[int]:
    """The column of each of a token's bytes. Step j of two chunks is bit j of each of their code bytes."""
    return [
        (pair + chunk) * isa.chunk_cols + 4 * (quad + isa.quads * (bit // 4)) + bit % 4
        for pair, bit, _ in product(range(0, BLOCK_COLS // isa.chunk_cols, 2), range(8), range(copies))
        for chunk, quad in product((0, 1), range(isa.quads))
    ]


def _round_block(x: Memory, offset: Expr, inverse_unit: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """q, the step, the sum of q and the sum of x."""
    floats = f"float32x{BLOCK_COLS}"
    values = ir.let(x.load(offset, floats) * ir.splat(inverse_unit, BLOCK_COLS))
    peak = ir.view(ir.fold(ir.let(magnitude_bits(values)), ir.maximum), "float32")
    peak, top = ir.let(ir.maximum(peak, ir.constant(SMALLEST_PEAK, "float32"))), ir.constant(127, "float32")
    rounder, ints = ir.constant(ir.ROUNDER, floats), f"int32x{BLOCK_COLS}"
    q = ir.let(
        ir.view(ir.fma(values, ir.splat(ir.let(top / peak), BLOCK_COLS), rounder), ints) - ir.view(rounder, ints)
    )
    return ir.let(ir.cast(q, f"int8x{BLOCK_COLS}")), ir.let(peak / top), ir.fold(q, add), ir.fold(values, add)


def emit_rounding(isa: Isa, group_cols: int) -> None:
    """A `tmac_prepare_fn` for two tokens."""
    *tokens, out, groups = arguments()
    dots = dots_of(isa)
    layout, order = PairLayout(dots, group_cols, groups), _stored_order(isa, dots.copies)
    units = [token_unit(x, groups * group_cols) for x in tokens]
    whole_sums = [Register(ir.constant(0, "float32")) for _ in tokens]
    with ir.repeat(groups) as group:
        sums = [[Register(ir.constant(0, "float32")) for _ in range(2)] for _ in tokens]
        with ir.repeat(layout.blocks) as block:
            rounded = []
            for token, x in enumerate(tokens):
                offset = 4 * (group * group_cols + block * BLOCK_COLS)
                q, step, q_sum, x_sum = _round_block(x, offset, units[token][1])
                rounded.append(ir.view(ir.pick([q], order), f"int64x{len(order) // 8}"))
                out.store(layout.step(group, block) + 4 * token, step)
                out.store(layout.bias(group, block) + 4 * token, ir.splat(ir.cast(q_sum * -8, "int16"), 2))
                for total, more in zip(sums[token], (step * ir.cast(q_sum, "float32"), x_sum), strict=True):
                    total.set(total.get() + more)
            words = len(order) // 8
            in_turn = [token * words + word for word in range(words) for token in (0, 1)]
            out.store(layout.codes(group, block), ir.pick(rounded, in_turn))
        for token, (rounded_sum, x_sum) in enumerate(sums):
            out.store(layout.rounded_sum(group) + 4 * token, rounded_sum.get())
            out.store(layout.sum(group) + 4 * token, x_sum.get())
            whole_sums[token].set(whole_sums[token].get() + x_sum.get())
    for token, (unit, _) in enumerate(units):
        out.store(layout.unit + 4 * token, unit)
        out.store(layout.whole_sum + 4 * token, whole_sums[token].get())
