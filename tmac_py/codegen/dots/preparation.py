"""Rounds a pair of tokens to int8.

for block:
    step = max(abs(x[block])) / 127
    q[block] = round(x[block] / step)
"""

from itertools import product
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.activations import RoundedBlock, arguments, token_scale_of
from tmac_py.codegen.dots.layout import BLOCK_COLS, CODE_BIAS, PairLayout, activation_copies
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.codegen.planes import PlaneGeometry
from tmac_py.values.isa import Isa


def _stored_order(isa: Isa) -> list[int]:
    """The column of each of a token's bytes in a block, which is the order in which the codes are unpacked."""
    order, geometry = [], PlaneGeometry.of(isa)
    for first_chunk, slice in product(range(0, BLOCK_COLS // geometry.chunk_cols, 2), range(8)):
        nibble, col = divmod(slice, 4)  # slice j is bit j of each code byte of two chunks
        for _, chunk, quad in product(range(activation_copies(isa)), (0, 1), range(geometry.quads)):
            order.append((first_chunk + chunk) * geometry.chunk_cols + 4 * (nibble * geometry.quads + quad) + col)
    return order


def round_block(x: Memory, offset: Expr, inverse_scale: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """q, the step, the sum of q and the sum of x."""
    block = RoundedBlock(x, offset, BLOCK_COLS, inverse_scale)
    return (
        ir.let(ir.cast(block.q, f"int8x{BLOCK_COLS}")),
        block.step,
        ir.reduce_lanes(block.q, add),
        ir.reduce_lanes(block.values, add),
    )


def emit_rounding(isa: Isa, group_cols: int) -> None:
    """A `tmac_prepare_fn` for two tokens."""
    *tokens, out, groups = arguments()
    layout, order = PairLayout(isa, group_cols, groups, ir.let), _stored_order(isa)
    token_scales = [token_scale_of(x, groups * group_cols) for x in tokens]
    whole_sums = [Register(ir.constant(0, "float32")) for _ in tokens]
    with ir.repeat(groups) as group:
        sums = [[Register(ir.constant(0, "float32")) for _ in range(2)] for _ in tokens]
        with ir.repeat(layout.blocks) as block:
            rounded = []
            for token, x in enumerate(tokens):
                offset = 4 * (group * group_cols + block * BLOCK_COLS)
                q, step, q_sum, x_sum = round_block(x, offset, token_scales[token][1])
                rounded.append(ir.view(ir.shuffle([q], order), f"int64x{len(order) // 8}"))
                out.store(layout.step(group, block) + 4 * token, step)
                out.store(layout.bias(group, block) + 4 * token, ir.splat(ir.cast(q_sum * -CODE_BIAS, "int16"), 2))
                for total, more in zip(sums[token], (step * ir.cast(q_sum, "float32"), x_sum), strict=True):
                    total.set(total.get() + more)
            words = len(order) // 8
            by_word = [token * words + word for word in range(words) for token in (0, 1)]
            out.store(layout.rounded(group, block), ir.shuffle(rounded, by_word))
        for token, (rounded_sum, x_sum) in enumerate(sums):
            out.store(layout.rounded_sum(group) + 4 * token, rounded_sum.get())
            out.store(layout.sum(group) + 4 * token, x_sum.get())
            whole_sums[token].set(whole_sums[token].get() + x_sum.get())
    for token, (scale, _) in enumerate(token_scales):
        out.store(layout.token_scale + 4 * token, scale)
        out.store(layout.whole_sum + 4 * token, whole_sums[token].get())
