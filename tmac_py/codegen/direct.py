"""The product without tables, for prefill: each group of a tile is unpacked once, and multiplied by every token.

y[row] = sum over groups of  offset * sum(x) + scale * sum over blocks of  step * (code - midpoint) . q
"""

from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.dots import BLOCK_COLS, CELLS, dots_of
from tmac_py.codegen.frame import HALVES, Frame
from tmac_py.codegen.ir import Array, Expr, Register
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.rounding import PairLayout
from tmac_py.codegen.schedule import Kernel

_MAX_PAIRS = 32  # TMAC_BATCH_TOKENS / 2


def _codes_of_planes(planes: list[Expr]) -> list[Expr]:
    """Transposes bits: in each byte, bit p of result j is bit j of plane p."""
    size = ir.lanes_of(planes[0])
    # x86 shifts no bytes. The masks remove whatever a wider shift carries over.
    shifted_type = "uint8x16" if size == 16 else f"uint16x{size // 2}"

    def bits(value: Expr, shift: int, mask: int) -> Expr:
        value, by = ir.view(value, shifted_type), ir.constant(abs(shift), shifted_type)
        return ir.view(value << by if shift > 0 else value >> by, f"uint8x{size}") & ir.constant(mask, f"uint8x{size}")

    width, fields = 1, [[plane] for plane in planes]  # [run of planes][j % width], in fields of `width` bits
    while len(fields) > 1:
        low = {1: 0x55, 2: 0x33}[width]
        merged = []
        for lower, *upper in (fields[i : i + 2] for i in range(0, len(fields), 2)):
            merged.append([bits(value, -shift, low) for shift in (0, width) for value in lower])
            for j, value in enumerate(upper[0] * 2 if upper else ()):
                merged[-1][j] |= bits(value, width if j < width else 0, low << width)
        width, fields = 2 * width, [list(map(ir.let, run)) for run in merged]
    return [bits(fields[0][j % width], -(j // width * width), (1 << width) - 1) for j in range(8)]


class DirectProduct(Frame):
    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        super().__init__(isa, kernel)
        self.dots = dots_of(isa, self.schedule.variant)
        self.layout, self.pairs = PairLayout(self.dots, self.format.group_cols, self.groups), self.schedule.tokens // 2
        self.token_tiles = ir.let((self.token_count + self.schedule.tokens - 1) // self.schedule.tokens)
        self.block_steps = BLOCK_COLS // self.dots.step_cols
        self.unpacked = Array(self.layout.blocks * self.block_steps * 2, self.dots.bytes)
        self.totals = Array(_MAX_PAIRS * len(CELLS), self.dots.floats)
        self.is_biased = self.dots.is_narrow and self.format.bits == 4

    def begin_pass(self) -> None:
        with ir.repeat(self.token_tiles * self.pairs * len(CELLS)) as index:
            self.totals[index] = ir.constant(0, self.dots.floats)

    def _unpack(self, start: Expr) -> None:
        """Two chunks at a time: regrouped by plane, their code bytes fill a lane."""
        isa, bits = self.isa, self.format.bits
        count, word = 2 * isa.lanes, f"uint{8 * isa.quads}x{2 * isa.lanes}"
        with ir.repeat(self.rolled(self.format.group_cols // (2 * isa.chunk_cols))) as index:
            planes = {}
            for vector in range(len(self.vectors)):
                offset = start + 2 * index * self.chunk_bytes + vector * isa.vector_bytes
                chunks = [self.weights.load(offset + chunk * self.chunk_bytes, word) for chunk in (0, 1)]
                for side in (0, 1):
                    order = [chunk * count + lane + side for lane in range(0, count, 2) for chunk in (0, 1)]
                    plane = vector // 2 * 2
                    slot = (vector % 2, plane + side) if plane + 1 < bits else (side, plane)
                    planes[slot] = ir.let(ir.view(ir.pick(chunks, order), self.dots.bytes))
            halves = [_codes_of_planes([planes[half, plane] for plane in range(bits)]) for half in HALVES]
            for step in range(0, 8, 2):
                vectors = [halves[half][step + more] for more, half in product((0, 1), HALVES)]
                for within, vector in enumerate(self.dots.arrange([ir.view(v, self.dots.bytes) for v in vectors])):
                    self.unpacked[16 * index + 2 * step + within] = vector

    def _by_row(self, start: Expr, index: int, element: str) -> list[Expr]:
        halves = list(self.row_floats(start, index, element).values())
        return [ir.let(ir.pick(halves, [row for row, _ in self.dots.lanes(cell)])) for cell in CELLS]

    def _by_token(self, offset: Expr) -> list[Expr]:
        both = self.inputs.load(offset, "float32x2")
        return [ir.pick([both], [token for _, token in self.dots.lanes(cell)]) for cell in CELLS]

    def _block(self, records: list[Expr], group: Expr, block: Expr) -> list[list[Expr]]:
        """[pair][cell]"""
        firsts = [[self.dots.empty() for _ in CELLS] for _ in records]
        if self.is_biased:
            words = [self._by_token(record + self.layout.bias(group, block)) for record in records]
            firsts = [[ir.view(ir.pick([word], range(8)), "uint16x16") for word in cells] for cells in words]
        sums, count = [list(map(Register, cells)) for cells in firsts], self.block_steps // 2

        def add_steps(index: ir.Index) -> None:
            codes = [ir.let(self.unpacked[4 * (block * count + index) + i]) for i in range(4)]
            for record, cells in zip(records, sums, strict=True):
                offset = record + self.layout.codes(group, block) + 16 * index
                more = self.dots.multiply([cell.get() for cell in cells], codes, self.inputs, offset)
                for cell, value in zip(cells, more, strict=True):
                    cell.set(value)

        if self.dots.is_rolled:
            with ir.repeat(self.rolled(count)) as index:
                add_steps(index)
        else:
            for index in range(count):
                add_steps(index)
        return [[cell.get() for cell in cells] for cells in sums]

    def add_group(self, start: Expr, group: Expr) -> None:
        self.prefetch(start, self.group_bytes)
        self._unpack(start)
        factors = [self._by_row(start + self.code_bytes, i, "float16") for i in range(self.format.float_count)]
        # Without zeros the offset is -scale / 2, and is not stored.
        centre, sum_share = (2**self.format.bits - 1) / 2 - 8 * self.is_biased, -0.5 * (self.format.floats == "scales")
        with ir.repeat(self.token_tiles) as token_tile:
            pairs = [ir.let(token_tile * self.pairs + pair) for pair in range(self.pairs)]
            records, dots = [ir.let(2 * pair * self.token_stride) for pair in pairs], []
            for record in records:
                firsts = [x * -centre for x in self._by_token(record + self.layout.rounded_sum(group))]
                if sum_share:
                    x_sums = self._by_token(record + self.layout.sum(group))
                    firsts = [first + x_sum * sum_share for first, x_sum in zip(firsts, x_sums, strict=True)]
                dots.append(list(map(Register, firsts)))
            with ir.repeat(self.rolled(self.layout.blocks)) as block:
                for record, cells, sums in zip(records, dots, self._block(records, group, block), strict=True):
                    steps = self._by_token(record + self.layout.step(group, block))
                    for cell, dot in enumerate(cells):
                        dot.set(ir.fma(self.dots.as_floats(sums[cell]), steps[cell], dot.get()))
            for pair, record, cells in zip(pairs, records, dots, strict=True):
                x_sums = self._by_token(record + self.layout.sum(group))
                for cell, dot in enumerate(cells):
                    total = self.totals[pair * len(CELLS) + cell]
                    total = ir.fma(dot.get(), factors[0][cell], total) if factors else total + dot.get()
                    if self.format.floats == "zeros":
                        total = ir.fma(factors[1][cell], x_sums[cell], total)
                    self.totals[pair * len(CELLS) + cell] = total

    def end_pass(self, tail: Expr, first_row: Expr) -> None:
        units = self._by_row(tail, 0, "float32")
        offsets = self._by_row(tail, 1, "float32") if self.format.floats == "none" else []
        places = [place for cell in CELLS for place in self.dots.lanes(cell)]
        with ir.repeat((self.token_count + 1) // 2) as pair:
            record = ir.let(2 * pair * self.token_stride)
            y = [self.totals[pair * len(CELLS) + cell] * units[cell] for cell in CELLS]
            if offsets:
                y = list(map(ir.fma, offsets, self._by_token(record + self.layout.whole_sum), y))
            y = [ir.let(a * b) for a, b in zip(y, self._by_token(record + self.layout.unit), strict=True)]
            for token in (1, 0):  # without a second token, the first is written over it
                rows = ir.pick(y, [places.index((row, token)) for row in range(self.isa.tile_rows)])
                self.y.store((ir.minimum(2 * pair + token, self.token_count - 1) * self.y_stride + first_row) * 4, rows)
