"""Rounds one k-block of a token to int8.

step = max(abs(x)) / 127, or NaN unless all are finite
q = round(x / step)
initial_sum = empty - bias * sum(q)
"""

from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.activations import magnitude_bits, rounded_product
from tmac_py.codegen.byte_dots.primitives import byte_primitives
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.codegen.panels.layout import MINIMUM_COLS, PEAK_SHIFT, Record
from tmac_py.codegen.reductions import lane_sums
from tmac_py.values.instructions import Instruction
from tmac_py.values.panels import PANEL_COLS, PANEL_ROWS, KBlocking, Rounding

_AT_ONCE = 32  # columns; every k-block of x is a multiple
_FLOATS, _INTS, _WORDS = (f"{element}x{_AT_ONCE}" for element in ("float32", "int32", "uint32"))
_GROUP_COLS = 16
_SMALLEST_AMAX = 2.0**-119  # keeps 127 / amax finite, and the step normal


def _float(value: float) -> Expr:
    return ir.constant(value, "float32")


class RoundingEmitter:
    """A `tmac_round_fn`."""

    def __init__(self, rounding: Rounding, lanes: int) -> None:
        pointers = [Memory.argument(name) for name in ("x", "k_block")]
        self.slot, self.cols = map(ir.int_argument, ("slot", "cols"))
        self.x, self.out = map(Memory.at, pointers)
        self.instruction, self.k_blocking, self.lanes = rounding.instruction, rounding.k_blocking, lanes
        self.record, self.slice_cols = (
            Record(rounding.instruction, rounding.k_blocking),
            rounding.instruction.slice_cols,
        )
        self.sums = Register(ir.constant(0, _INTS))

    def _magnitudes(self, part: Expr) -> Expr:
        return magnitude_bits(self.x.load(4 * _AT_ONCE * part, _FLOATS))

    def _set_step(self, amax_bits: Expr) -> None:
        amax = ir.let(ir.view(ir.maximum(amax_bits, ir.view(_float(_SMALLEST_AMAX), "uint32")), "float32"))
        self.step = ir.let(ir.fma(amax, _float(0), amax * _float(1 / 127)))
        self.per_step = ir.let(_float(127) / amax)

    def _set_step_by_largest(self) -> None:
        peaks = Register(ir.constant(0, _WORDS))
        with ir.repeat(self.cols // _AT_ONCE) as part:
            peaks.set(ir.maximum(peaks.get(), self._magnitudes(part)))
        self._set_step(ir.reduce_lanes(ir.let(peaks.get()), ir.maximum))

    def _set_step_by_second_largest(self) -> Expr:
        """Gives the column of the largest. Each magnitude carries its column in its lowest bits."""
        low_bits, zeros = self.k_blocking.cols - 1, ir.constant(0, _WORDS)
        first, second = Register(zeros), Register(zeros)
        with ir.repeat(self.cols // _AT_ONCE) as part:
            cols = ir.pattern(range(_AT_ONCE), _WORDS) + ir.splat(ir.cast(part * _AT_ONCE, "uint32"), _AT_ONCE)
            keys = ir.let(self._magnitudes(part) & ir.constant(0xFFFFFFFF - low_bits, _WORDS) | cols)
            second.set(ir.maximum(second.get(), ir.minimum(first.get(), keys)))
            first.set(ir.maximum(first.get(), keys))
        largest, mask = ir.reduce_lanes(ir.let(first.get()), ir.maximum), ir.constant(low_bits, "uint32")
        others = ir.let(ir.select(first.get() == ir.splat(largest, _AT_ONCE), second.get(), first.get()))
        least = ir.view(ir.view(largest | mask, "float32") * _float(1 / 127), "uint32")
        self._set_step(ir.maximum(ir.reduce_lanes(others, ir.maximum) | mask, least))
        return ir.let(ir.cast(largest & mask, "int64"))

    def _q_offset(self, k_block: int, col: Expr) -> Expr:
        slice_start = (col // self.slice_cols * self.record.tokens + self.slot) * self.slice_cols
        return (
            k_block
            + self.record.header_bytes
            + (col if self.record.tokens == 1 else slice_start + col % self.slice_cols)
        )

    def _store_q(self, k_block: int, first_col: Expr, q: Expr) -> None:
        start, narrow = ir.let(self._q_offset(k_block, first_col)), ir.cast(q, f"int8x{_AT_ONCE}")
        if self.record.tokens == 1:
            self.out.store(start, narrow)
            return
        k_slices = ir.let(ir.view(narrow, f"int{8 * self.slice_cols}x{_AT_ONCE // self.slice_cols}"))
        for k_slice in range(_AT_ONCE // self.slice_cols):
            self.out.store(start + k_slice * self.record.tokens * self.slice_cols, ir.shuffle([k_slices], [k_slice]))

    def _round_part(self, part: ir.Index) -> Expr:
        q = rounded_product(self.x.load(4 * _AT_ONCE * part, _FLOATS), ir.splat(self.per_step, _AT_ONCE))
        self._store_q(0, ir.int64(part) * _AT_ONCE, q)
        self.sums.set(self.sums.get() + q)
        return q

    def _round_all(self) -> None:
        with ir.repeat(self.cols // _AT_ONCE) as part:
            self._round_part(part)

    def _store_numbers(self, k_block: int, q: Expr, bias: int) -> None:
        empty = 0 if self.instruction is Instruction.SMOPA else byte_primitives(self.instruction).empty
        initial_sum = ir.view(_float(empty), "int32") - ir.reduce_lanes(ir.let(q), add) * bias
        if self.k_blocking is KBlocking.HALVES:  # the microkernel adds the peak's high bits, and then shifts both
            initial_sum >>= PEAK_SHIFT
        for lane in range(0, self.record.number_lanes, self.record.tokens):
            self.out.store(k_block + 4 * (lane + self.slot), initial_sum)
            self.out.store(k_block + self.record.steps + 4 * (lane + self.slot), self.step)

    def _split_peak(self, col: Expr) -> None:
        """q[col] = 128 * high + low"""
        record, whole = self.record, rounded_product(self.x.load(4 * col, "float32"), self.per_step)
        high, peak = ir.let(whole + 64 >> PEAK_SHIFT), ir.let(record.peaks + self.slot * record.peak_bytes)
        self.out.store(self._q_offset(0, col), ir.cast(whole - (high << PEAK_SHIFT), "int8"))
        self.out.store(peak, ir.constant(0, f"int8x{record.peak_slice_bytes}"))
        own = self.slot * self.slice_cols if self.instruction is Instruction.SMMLA else 0
        self.out.store(peak + own + col % self.slice_cols, ir.cast(high, "int8"))
        self.out.store(peak + record.peak_slice_bytes, ir.cast((col - col % self.slice_cols) * PANEL_ROWS, "int32"))

    def _round_with_minimums(self) -> None:
        """A second, short k-block holds each group's sum(q), as 16 * high + low."""

        def group_in_lanes(q: Expr, first: int) -> Expr:
            starts = range(first, first + _GROUP_COLS, self.lanes)
            vectors = [ir.shuffle([q], range(lane, lane + self.lanes)) for lane in starts]
            return ir.let(sum(vectors[1:], vectors[0]))

        parts, groups = map(self._round_part, range(PANEL_COLS // _AT_ONCE)), PANEL_COLS // _GROUP_COLS
        totals = lane_sums([group_in_lanes(q, first) for q in parts for first in range(0, _AT_ONCE, _GROUP_COLS)])
        whole = ir.let(ir.shuffle(totals, range(groups)))
        eight, four = (ir.constant(value, ir.dtype_of(whole)) for value in (8, 4))
        high, second = ir.let(whole + eight >> four), self.record.header_bytes + PANEL_COLS * self.record.tokens
        alternating = [i // 2 + i % 2 * groups for i in range(MINIMUM_COLS)]
        self._store_q(second, ir.int64(0), halves := ir.let(ir.shuffle([high, whole - (high << four)], alternating)))
        self._store_numbers(second, halves, self.instruction.weight_bias - 128)  # the minimums are unsigned

    def emit(self) -> None:
        if self.k_blocking is KBlocking.HALVES:
            col = self._set_step_by_second_largest()
            self._round_all()
            self._split_peak(col)
        else:
            self._set_step_by_largest()
            (self._round_all if self.k_blocking is KBlocking.WHOLE else self._round_with_minimums)()
        self._store_numbers(0, self.sums.get(), self.instruction.weight_bias)
