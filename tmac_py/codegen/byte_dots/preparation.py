"""Rounds one token or two to int8, and computes the initial value of each sub-block's integer sums.

initial_sum = empty - bias * sum(q[sub_block])

Where the weights store minimums, round(bias * sum(x[sub_block]) / step) is added. The result is then a sum over the
codes themselves, but the rounding error of x is still multiplied only by a code's distance from the middle.

With 16 bits, a second q holds the residual of the rounding.
"""

from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.activations import RoundedBlock, arguments, interleaved_numbers, token_scale_of
from tmac_py.codegen.byte_dots.layout import InputLayout, bias_for, bounds_sums, is_stacked
from tmac_py.codegen.byte_dots.primitives import family_primitives
from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.ir import Expr, Register
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Preparation

_WORDS = BLOCK_COLS // 8

_STACKED_MULTIPLES = (1, 1 + 4, 1 + 4 + 16, 1 + 4 + 16 + 64)


def emit_rounding(isa: Isa, preparation: Preparation) -> None:
    """A `tmac_prepare_fn`."""
    *given, out, groups = arguments()
    layout, bias = InputLayout(isa, preparation, groups, ir.let), bias_for(isa, preparation)
    tokens, sub_blocks = given[: layout.tokens], range(layout.sub_blocks)
    empty = ir.view(ir.constant(family_primitives(isa, preparation.family).empty, "float32"), "int32")
    word_order = [token * _WORDS + word for word in range(_WORDS) for token in range(layout.tokens)]

    def sub_block_sum(values: Expr, sub_block: int) -> Expr:
        return ir.reduce_lanes(
            ir.let(
                ir.shuffle([values], range(sub_block * layout.sub_block_cols, (sub_block + 1) * layout.sub_block_cols))
            ),
            add,
        )

    def initial_sums(block: RoundedBlock, q: Expr, byte: int, sub_block: int) -> list[Expr]:
        """One initial sum for each part of a tile."""
        q_sum = sub_block_sum(q, sub_block)
        own = q_sum * -bias
        if preparation.for_minimums:
            own += block.in_steps(sub_block_sum(block.values, sub_block) * float(bias), is_fine=bool(byte))
        if not is_stacked(isa, preparation.value_bits):
            return [ir.let(empty + own)] * layout.initial_sum_parts
        *masked, whole = (empty + own * multiple for multiple in _STACKED_MULTIPLES)
        return [*masked, whole + q_sum * 128]  # the whole byte is signed

    def store_numbers(offset: ir.Index, numbers: list[Expr]) -> None:
        out.store(offset, interleaved_numbers(numbers, layout.number_lanes))

    token_scales = [token_scale_of(x, groups * preparation.group_cols) for x in tokens]
    whole_sums = [Register(ir.constant(0, "float32")) for _ in tokens]
    with ir.repeat(layout.spans) as span:
        sums = [[Register(ir.constant(-0.0, "float32")) for _ in tokens] for _ in sub_blocks]
        with ir.repeat(layout.blocks) as block:
            offset = 4 * (span * layout.span_cols + block * BLOCK_COLS)
            blocks = [
                RoundedBlock(x, offset, BLOCK_COLS, scale[1], bounds_sums(isa, preparation))
                for x, scale in zip(tokens, token_scales, strict=True)
            ]
            for byte in layout.input_bytes:
                rounded = [own.in_steps(own.values, is_fine=True) if byte else own.q for own in blocks]
                words = [ir.view(ir.cast(q, f"int8x{BLOCK_COLS}"), f"int64x{_WORDS}") for q in rounded]
                out.store(layout.q(span, block, byte), ir.shuffle(words, word_order))
                for sub_block in sub_blocks:
                    firsts = [initial_sums(own, q, byte, sub_block) for own, q in zip(blocks, rounded, strict=True)]
                    for part, numbers in enumerate(zip(*firsts, strict=True)):
                        own_lanes = interleaved_numbers(list(numbers), layout.initial_sum_lanes)
                        out.store(layout.initial_sum(span, block, byte, sub_block, part), own_lanes)
            for part in range(layout.step_parts):
                store_numbers(layout.step(span, block, part), [own.step * 4.0**-part for own in blocks])
            for sub_block in sub_blocks:
                for total, own in zip(sums[sub_block], blocks, strict=True):
                    total.set(total.get() + sub_block_sum(own.values, sub_block))
        for group in sub_blocks:
            store_numbers(layout.sum(span, group), [total.get() for total in sums[group]])
            for whole, total in zip(whole_sums, sums[group], strict=True):
                whole.set(whole.get() + total.get())
    store_numbers(layout.token_scale, [scale for scale, _ in token_scales])
    store_numbers(layout.whole_sum, [whole.get() for whole in whole_sums])
