"""Packs tiles of weights into an int8 panel, with their scales and offsets folded in.

for row, k_block:
    step[row, k_block] = the largest magnitude that any code of its groups could have, / 127
    byte[row, col] = round((scale[row, group] * value[row, col] + centre[row, group]) / step[row, k_block])

A value is the code's level, or the code less 2**(bits - 1). The step is made a little larger where that makes the
scales whole multiples of it, so that nothing is rounded.
"""

from collections.abc import Callable

from tmac_py.codegen import ir
from tmac_py.codegen.activations import magnitude_bits, rounded_product
from tmac_py.codegen.byte_dots.layout import value_bias
from tmac_py.codegen.byte_dots.primitives import byte_primitives
from tmac_py.codegen.families import stored_format
from tmac_py.codegen.ir import Expr, Memory, Register, StackArray
from tmac_py.codegen.loop_nest import widened_scales
from tmac_py.codegen.panels.codes import code_reader
from tmac_py.codegen.panels.layout import STEPS_BYTES, UNROLLED_COLS
from tmac_py.values.isa import Isa
from tmac_py.values.panels import PANEL_COLS, PANEL_ROWS, Fold, KBlocking
from tmac_py.values.scale_format import Offsets, Scales

_SMALLEST_STEP = 2.0**-118  # keeps 256 / step finite

_Values = Callable[[Expr, int], Expr]
"""Turns a part's codes into their values plus `middle`, which are unsigned."""


class FoldEmitter:
    """A `tmac_fold_fn`."""

    def __init__(self, isa: Isa, fold: Fold) -> None:
        pointers = [Memory.argument(name) for name in ("weights", "panel")]
        self.tiles, self.tile_bytes, self.tail, self.cols = map(
            ir.int_argument, ("tiles", "tile_bytes", "tail", "cols")
        )
        self.weights, self.panel = map(Memory.at, pointers)
        self.fold, self.format, self.scale_format = fold, fold.format, fold.format.scale_format
        self.stored, self.ops = (
            stored_format(isa, fold.format, fold.layout),
            byte_primitives(isa.byte_dot)(isa, value_bias(isa, 8)),
        )
        self.rows, self.k_blocking = self.stored.tile_rows, KBlocking.of(fold.format)
        self.floats, self.ints = f"float32x{self.rows}", f"int32x{self.rows}"
        self.middle = 2 ** (self.format.bits - 1) if self.format.is_even else 128
        self.values = self.format.levels or range(-self.middle + self.format.own_levels, self.middle)

    def _number(self, value: float) -> Expr:
        return ir.constant(value, self.floats)

    def _of_rows(self, start: Expr, index: int, element: str) -> Expr:
        """Loads the `index`th array of one number a row."""
        return self.weights.load(start + index * ir.parse_dtype(element)[1] * self.rows, f"{element}x{self.rows}")

    def _float16s(self, start: Expr, index: int) -> Expr:
        return ir.let(ir.cast(self._of_rows(start, index, "float16"), self.floats))

    def _stored_qparams(self, tile: Expr, start: Expr) -> list[Expr]:
        kind, indices = self.scale_format.scales, range(self.scale_format.per_group)
        if kind is Scales.ROW:
            return [self._of_rows(tile + self.tail, index, "float32") for index in (0, 1)]
        if kind is Scales.FLOAT16:
            return [self._float16s(start, index) for index in indices]
        if kind is Scales.BYTE_MULTIPLE:
            small = [self._of_rows(start, index, "int8") for index in indices]
        elif kind is Scales.NIBBLE_MULTIPLE:
            small = [self._of_rows(start, 0, "uint8") & ir.constant(15, f"uint8x{self.rows}")]
        else:
            return [widened_scales(kind, self._of_rows(start, 0, "uint8"))]
        return [ir.cast(ir.cast(x, self.ints), self.floats) * self._float16s(tile, i) for i, x in enumerate(small)]

    def _scale_and_centre(self, tile: Expr, start: Expr) -> tuple[Expr, Expr]:
        scale, *offsets = map(ir.let, self._stored_qparams(tile, start + self.stored.code_bytes))
        offset = offsets[0] if offsets else self._number(0)
        if self.scale_format.offsets is Offsets.MINIMUM:
            return scale, ir.let(ir.fma(scale, self._number(self.middle), -offset))
        if not self.format.is_even or self.scale_format.implies_half_a_step:
            return scale, offset
        return scale, ir.let(ir.fma(scale, self._number(0.5), offset))

    def _step(self, tile: Expr, amax: Expr, top_scale: Expr) -> Expr:
        if self.k_blocking is KBlocking.WITH_MINIMUMS:
            return self._float16s(tile, 0)
        if self.scale_format.has_super_blocks and self.format.bits == 3:  # Q3_K's products run from -124 to 128
            return -self._float16s(tile, 0)
        least = ir.let(amax * self._number(1 / 127))
        if self.scale_format.scales is not Scales.E8M0 and self.format.bits > 2 and self.format.group_cols < 64:
            return least
        # Half steps stay whole if a scale is an even number of steps, and powers of two if it is eight.
        multiple = self._number(8 if self.scale_format.scales is Scales.E8M0 else 2)
        steps = ir.let(ir.intrinsic(self.floats, "floor", top_scale / (least * multiple)) * multiple)
        return ir.select((steps >= multiple) & (least >= self._number(_SMALLEST_STEP)), top_scale / steps, least)

    def _store_slices(self, out: Expr, first_row: Expr, quads: list[list[Expr]]) -> None:
        """Stores code vectors of successive columns, given by quad and part, in the panel's order."""
        slice_cols, lanes, ints = self.fold.slice_cols, self.ops.lanes, self.ops.ints
        for quad in range(0, len(quads), slice_cols // 4):
            for part, own in enumerate(zip(*quads[quad : quad + slice_cols // 4], strict=True)):
                by_row = [i * lanes + row for row in range(lanes) for i in range(len(own))]
                at = out + 4 * quad * PANEL_ROWS + (first_row + part * lanes) * slice_cols
                self.panel.store(at, ir.shuffle([ir.view(x, ints) for x in own], by_row))

    def _in_both_halves(self, numbers: Expr) -> list[Expr]:
        """For each part: the low 16 bits of each row's int32, twice."""
        shorts, lanes = ir.let(ir.view(numbers, f"uint16x{2 * self.rows}")), self.ops.lanes
        firsts = range(0, 2 * self.rows, 2 * lanes)
        return [ir.let(ir.shuffle([shorts], [first + i // 2 * 2 for i in range(2 * lanes)])) for first in firsts]

    def _unsigned_values(self, tile: Expr) -> _Values:
        ops, format = self.ops, self.format
        if format.is_even:
            return lambda codes, _: codes
        if format.levels:
            return lambda codes, _: ops.looked_up(ops.table(format.levels, 128), codes)
        first = tile + self.tail + self.stored.tile.fixed - 2 * self.stored.level_bytes
        tables = [
            ops.stored_table(self.weights, first + x, 128) for x in range(0, self.stored.level_bytes, 4 * ops.lanes)
        ]
        if not format.has_row_levels:
            return lambda codes, _: ops.looked_up(tables[0], codes)
        own_row = ir.pattern([byte // 4 * 4 for byte in range(16)], ops.bytes)  # a table is the levels of four rows
        return lambda codes, part: ops.looked_up(tables[part], codes | own_row)

    def _folded(self, values: Expr, multiplier: Expr, addend: Expr) -> Expr:
        """(value * multiplier + addend) >> 8 for each byte, in 16 bits that may wrap on the way."""
        pairs = ir.let(ir.view(values, shorts := ir.dtype_of(multiplier)))
        eight, low = ir.constant(8, shorts), ir.constant(0xFF, shorts)
        even, odd = ((value * multiplier + addend) for value in (pairs & low, pairs >> eight))
        return self.ops.high_bytes(even, odd)

    def _fold_group(self, start: Expr, out: Expr, first_row: Expr, scale: Expr, centre: Expr, per_step: Expr) -> None:
        multiplier = rounded_product(scale, per_step)
        zero = ir.constant(256 * self.fold.weight_bias + 128, self.ints)  # and half a step, to round
        addend = rounded_product(centre, per_step) + zero - multiplier * ir.constant(self.middle, self.ints)
        by_part = list(zip(*map(self._in_both_halves, (multiplier, addend)), strict=True))
        pieces = self.format.group_cols // UNROLLED_COLS
        # LLVM would unroll a constant trip count.
        with ir.repeat(pieces if pieces <= 2 else ir.minimum(self.cols, ir.int64(pieces))) as piece:
            at = ir.let(start + piece * (self.stored.code_bytes // pieces))

            def load(offset: int, dtype: str) -> Expr:
                return self.weights.load(at + offset, dtype)

            codes = code_reader(self.fold.layout, load, self.ops, self.stored, self.format.bits)
            quads = [
                [self._folded(self._values(codes(quad, i), i), *own) for i, own in enumerate(by_part)]
                for quad in range(4)
            ]
            self._store_slices(out + piece * (UNROLLED_COLS * PANEL_ROWS), first_row, quads)

    def _fold_k_block(self, tile: Expr, first_row: Expr, k_block: Expr, row_scale: Expr) -> None:
        group_cols, group_bytes = self.format.group_cols, self.stored.group_bytes
        most = self.k_blocking.cols // group_cols
        groups = ir.let(ir.minimum(self.cols // group_cols - k_block * most, ir.int64(most)))
        start = ir.let(tile + self.stored.header_bytes + k_block * (most * group_bytes))
        out = ir.let(k_block * (STEPS_BYTES + self.k_blocking.cols * PANEL_ROWS))
        kept, words = StackArray(2 * most, self.floats), f"uint32x{self.rows}"
        amax, top_scale = (Register(ir.constant(0, words)) for _ in range(2))
        with ir.repeat(groups) as group:
            scale, centre = kept[2 * group], kept[2 * group + 1] = self._scale_and_centre(
                tile, start + group * group_bytes
            )
            for value in (min(self.values), max(self.values)):
                amax.set(ir.maximum(amax.get(), magnitude_bits(ir.fma(scale, self._number(value), centre))))
            top_scale.set(ir.maximum(top_scale.get(), magnitude_bits(scale)))
        step = ir.let(self._step(tile, *(ir.view(x.get(), self.floats) for x in (amax, top_scale))))
        self.panel.store(out + 4 * first_row, step * row_scale)
        is_usable = ir.intrinsic(self.floats, "fabs", step) >= self._number(_SMALLEST_STEP)
        per_step = ir.let(ir.select(is_usable, self._number(256) / step, self._number(0)))
        with ir.repeat(groups) as group:
            own = ir.let(out + STEPS_BYTES + group * (group_cols * PANEL_ROWS))
            qparams = ir.let(kept[2 * group]), ir.let(kept[2 * group + 1])
            self._fold_group(ir.let(start + group * group_bytes), own, first_row, *qparams, per_step)

    def _fold_minimums(self, tile: Expr, first_row: Expr, row_scale: Expr) -> None:
        """A lane has 16 * m and m of one group, and then of the next. They are unsigned."""
        out, lanes = STEPS_BYTES + PANEL_COLS * PANEL_ROWS, self.ops.lanes
        self.panel.store(out + 4 * first_row, -self._float16s(tile, 1) * row_scale)
        first = tile + self.stored.header_bytes + self.stored.code_bytes

        def both(group: Expr) -> Expr:
            sixteens = self._of_rows(first + group * self.stored.group_bytes, 0, "uint8")
            sixteens = ir.let(ir.cast(sixteens, self.ints) & ir.constant(0xF0, self.ints))
            return sixteens | sixteens << ir.constant(4, self.ints)

        flip = ir.constant(0 if self.fold.weight_bias else -0x7F7F7F80, self.ints)
        with ir.repeat(self.cols // 64) as iteration:
            pairs = (
                both(4 * iteration + i) | both(4 * iteration + i + 1) << ir.constant(16, self.ints) for i in (0, 2)
            )
            words = [ir.let(pair ^ flip) for pair in pairs]
            quads = [[ir.shuffle([x], range(row, row + lanes)) for row in range(0, self.rows, lanes)] for x in words]
            self._store_slices(out + STEPS_BYTES + iteration * (8 * PANEL_ROWS), first_row, quads)

    def emit(self) -> None:
        with ir.repeat(self.tiles) as index:
            tile, first_row = ir.let(index * self.tile_bytes), ir.let(index * self.rows)
            self._values = self._unsigned_values(tile)
            row_scale = (
                self._of_rows(tile + self.tail, 0, "float32") if self.scale_format.per_group else self._number(1)
            )
            with ir.repeat(
                1 if self.k_blocking.cols == PANEL_COLS else (self.cols - 1) // self.k_blocking.cols + 1
            ) as k_block:
                self._fold_k_block(tile, first_row, k_block, row_scale)
            if self.k_blocking is KBlocking.WITH_MINIMUMS:
                self._fold_minimums(tile, first_row, row_scale)
