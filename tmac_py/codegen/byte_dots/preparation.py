"""Rounds one token or two to int8, as the dots do, and works out where each run's integer sums start.

first_sum = empty - bias * sum(q[run])

Where the weights store minimums, round(bias * sum(x[run]) / step) is added. The sum is then of the codes themselves,
and still the rounding of x is multiplied only by their distance from the middle.

With 16 bits, a second q holds what the rounding left over.
"""

from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.activations import RoundedBlock, arguments, in_turns, token_unit
from tmac_py.codegen.byte_dots.layout import InputLayout, bias_for, bounds_sums, is_stacked
from tmac_py.codegen.byte_dots.primitives import family_primitives
from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.ir import Expr, Register
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Preparation

_WORDS = BLOCK_COLS // 8

_STACKED_WORTHS = (1, 1 + 4, 1 + 4 + 16, 1 + 4 + 16 + 64)


def emit_rounding(isa: Isa, preparation: Preparation) -> None:
    """A `tmac_prepare_fn`."""
    *given, out, groups = arguments()
    layout, bias = InputLayout(isa, preparation, groups, ir.let), bias_for(isa, preparation)
    tokens, runs = given[: layout.tokens], range(layout.runs)
    empty = ir.view(ir.constant(family_primitives(isa, preparation.family).empty, "float32"), "int32")
    word_order = [token * _WORDS + word for word in range(_WORDS) for token in range(layout.tokens)]

    def run_sum(values: Expr, run: int) -> Expr:
        return ir.fold(ir.let(ir.pick([values], range(run * layout.run_cols, (run + 1) * layout.run_cols))), add)

    def first_sums(block: RoundedBlock, q: Expr, byte: int, run: int) -> list[Expr]:
        """For each part."""
        q_sum = run_sum(q, run)
        own = q_sum * -bias
        if preparation.for_minimums:
            own += block.in_steps(run_sum(block.values, run) * float(bias), is_fine=bool(byte))
        if not is_stacked(isa, preparation.value_bits):
            return [ir.let(empty + own)] * layout.first_sum_parts
        *masked, whole = (empty + own * worth for worth in _STACKED_WORTHS)
        return [*masked, whole + q_sum * 128]  # the whole byte is signed

    def store_numbers(offset: ir.Index, numbers: list[Expr]) -> None:
        out.store(offset, in_turns(numbers, layout.number_lanes))

    units = [token_unit(x, groups * preparation.group_cols) for x in tokens]
    whole_sums = [Register(ir.constant(0, "float32")) for _ in tokens]
    with ir.repeat(layout.spans) as span:
        sums = [[Register(ir.constant(-0.0, "float32")) for _ in tokens] for _ in runs]
        with ir.repeat(layout.blocks) as block:
            offset = 4 * (span * layout.span_cols + block * BLOCK_COLS)
            blocks = [
                RoundedBlock(x, offset, BLOCK_COLS, unit[1], bounds_sums(isa, preparation))
                for x, unit in zip(tokens, units, strict=True)
            ]
            for byte in layout.input_bytes:
                rounded = [own.in_steps(own.values, is_fine=True) if byte else own.q for own in blocks]
                words = [ir.view(ir.cast(q, f"int8x{BLOCK_COLS}"), f"int64x{_WORDS}") for q in rounded]
                out.store(layout.q(span, block, byte), ir.pick(words, word_order))
                for run in runs:
                    firsts = [first_sums(own, q, byte, run) for own, q in zip(blocks, rounded, strict=True)]
                    for part, numbers in enumerate(zip(*firsts, strict=True)):
                        own_lanes = in_turns(list(numbers), layout.first_sum_lanes)
                        out.store(layout.first_sum(span, block, byte, run, part), own_lanes)
            for part in range(layout.step_parts):
                store_numbers(layout.step(span, block, part), [own.step * 4.0**-part for own in blocks])
            for run in runs:
                for total, own in zip(sums[run], blocks, strict=True):
                    total.set(total.get() + run_sum(own.values, run))
        for group in runs:
            store_numbers(layout.sum(span, group), [total.get() for total in sums[group]])
            for whole, total in zip(whole_sums, sums[group], strict=True):
                whole.set(whole.get() + total.get())
    store_numbers(layout.unit, [unit for unit, _ in units])
    store_numbers(layout.whole_sum, [whole.get() for whole in whole_sums])
