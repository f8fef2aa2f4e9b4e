"""Rounds one token or two to int8, and computes the initial value of each block's integer sums.

initial_sum[0] = ROUNDER - 2**(bits - 1) * sum(q)
initial_sum[1] = initial_sum[0], less 2**bits * 2**(bits - 1) * sum(q) where the upper codes are stored unsigned
step[1] = step[0] / 2**bits
"""

from tmac_py.codegen import ir
from tmac_py.codegen.activations import arguments, interleaved_numbers, token_scale_of
from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.dots.preparation import round_block
from tmac_py.codegen.ir import Register
from tmac_py.codegen.planes import HALVES
from tmac_py.codegen.stacked.layout import RoundedLayout

_CODE_BIASES = {3: (4, 4 + 8 * 4), 4: (8, 8)}


def emit_rounding(token_count: int, group_cols: int, bits: int) -> None:
    """A `tmac_prepare_fn`."""
    *given, out, groups = arguments()
    tokens, layout = given[:token_count], RoundedLayout(token_count, group_cols, groups, ir.let)
    token_scales = [token_scale_of(x, groups * group_cols) for x in tokens]
    whole_sums = [Register(ir.constant(0, "float32")) for _ in tokens]
    rounder, words = ir.view(ir.constant(ir.ROUNDER, "float32"), "int32"), BLOCK_COLS // 8
    with ir.repeat(groups) as group:
        sums = [Register(ir.constant(0, "float32")) for _ in tokens]
        with ir.repeat(layout.blocks) as block:
            offset = 4 * (group * group_cols + block * BLOCK_COLS)
            blocks = [round_block(x, offset, inverse) for x, (_, inverse) in zip(tokens, token_scales, strict=True)]
            rounded, steps, q_sums, x_sums = zip(*blocks, strict=True)
            order = [token * words + word for word in range(words) for token in range(token_count)]
            out.store(layout.rounded(group, block), ir.shuffle([ir.view(q, f"int64x{words}") for q in rounded], order))
            for half in HALVES:
                firsts = [ir.let(rounder - q_sum * _CODE_BIASES[bits][half]) for q_sum in q_sums]
                out.store(layout.initial_sum(group, block, half), interleaved_numbers(firsts, layout.initial_sum_lanes))
                own_steps = [ir.let(step * 2.0 ** (-bits * half)) for step in steps]
                out.store(layout.step(group, block, half), interleaved_numbers(own_steps, layout.number_lanes))
            for total, x_sum in zip(sums, x_sums, strict=True):
                total.set(total.get() + x_sum)
        out.store(layout.sum(group), interleaved_numbers([total.get() for total in sums], layout.number_lanes))
        for whole, total in zip(whole_sums, sums, strict=True):
            whole.set(whole.get() + total.get())
    out.store(layout.token_scale, interleaved_numbers([scale for scale, _ in token_scales], layout.number_lanes))
    out.store(layout.whole_sum, interleaved_numbers([whole.get() for whole in whole_sums], layout.number_lanes))
