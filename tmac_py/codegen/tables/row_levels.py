"""The product by tables for 2-bit codes whose rows have four levels of their own.

Any four levels are mean + sum(coefficient[plane] * sign[plane]) over three planes: the two of the codes, and their
exclusive or. So there are three lookups for each quad, and a row's coefficients are applied once, at its end.

for row, token:
    for group, plane:
        found = sum(table[token, quad][nibble[row, plane, quad]] for quad in group)
        total[plane] += scale[row, group] * step[token, group] * found
    y[token, row] = sum(coefficient[row, plane] * total[plane] for plane in range(3))
    y[token, row] += sum(offset[row, group] * sum(x[token, group]) for group in groups)

Where offsets are stored, the levels' mean is 0. Elsewhere an offset is the scale times that mean.
"""

import functools
from itertools import product
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.family import FINE_STEPS
from tmac_py.codegen.ir import Expr, Register, StackArray
from tmac_py.codegen.loop_nest import CACHE_LINE, LoopNest
from tmac_py.codegen.planes import HALVES, PlaneGeometry
from tmac_py.codegen.tables.layout import TableLayout, adds_in_bytes
from tmac_py.codegen.tables.primitives import TABLE_PRIMITIVES, TablePrimitives
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel
from tmac_py.values.variants import TableVariant

_SIGNS = ((-1, 1, -1, 1), (-1, -1, 1, 1), (-1, 1, 1, -1))  # [plane, code]
_PLANES = range(len(_SIGNS))
_OFFSETS = len(_SIGNS)  # their total follows those of the planes


class _PlaneSums:
    """The 16-bit sums of one plane over one group. A lane has bytes of two rows, one in each half of the tile.

    With one byte for each, the whole lane is summed as well as its high byte, and the difference leaves the low one.
    That needs unsigned entries, so the initial sums cancel the entries' bias.
    """

    def __init__(self, ops: TablePrimitives, terms: int) -> None:
        self._ops, self._has_one_byte = ops, ops.geometry.quads == 1
        self._sums = Register(ir.constant(-128 * terms, ops.shorts))
        if self._has_one_byte:
            self._whole = Register(ir.constant((2**15 - 257 * 128 * terms) % 2**16 - 2**15, ops.shorts))

    def add(self, found: Expr) -> None:
        ops = self._ops
        self._sums.set(self._sums.get() + ops.unsigned_sides(found))
        if self._has_one_byte:
            self._whole.set(self._whole.get() + ir.view(found, ops.shorts))

    def of_half(self, half: int) -> Expr:
        ops, sums = self._ops, self._sums.get()
        if self._has_one_byte:
            return ir.cast(sums if half else self._whole.get() - (sums << ir.constant(8, ops.shorts)), ops.floats)
        both, sixteen = ir.view(sums, ops.ints), ir.constant(16, ops.ints)
        return ir.cast((both if half else both << sixteen) >> sixteen, ops.floats)


_Sums = dict[tuple[int, int, int], _PlaneSums]
"""By token, byte of the entries, and plane."""


class RowLevelProduct(LoopNest):
    """One tile's sums fill the registers, so the tiles in flight are done one after another, a group at a time."""

    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        self.geometry = PlaneGeometry.of(isa)
        super().__init__(isa, kernel, self.geometry.tile(kernel.format))
        assert isinstance(self.schedule.variant, TableVariant)
        self._in_flight, self.tiles = len(self.tiles), range(1)
        self.layout = TableLayout(kernel.preparation, self.groups, ir.let)
        self._added_in_bytes = [(0, 1)] if adds_in_bytes(isa, kernel.preparation) else [(0,), (1,)]  # nibbles
        self.ops = TABLE_PRIMITIVES[isa.simd](isa, self.schedule.variant, len(_PLANES))
        self.tokens = range(self.schedule.tokens)
        self._places = list(product(self.tokens, HALVES, (*_PLANES, _OFFSETS)))
        self._totals = StackArray(self._in_flight * len(self._places), self.ops.floats)

    def _index(self, tile: Expr, token: int, half: int, term: int) -> Expr:
        return tile * len(self._places) + self._places.index((token, half, term))

    def _add_to(self, index: Expr, a: Expr, b: Expr) -> None:
        self._totals[index] = ir.fma(a, b, self._totals[index])

    def begin_pass(self) -> None:
        with ir.repeat(self._in_flight * len(self._places)) as index:
            self._totals[index] = ir.constant(0, self.ops.floats)

    def add_group(self, start: Expr, group: Expr) -> None:
        with ir.repeat(self._in_flight) as tile:
            own, code_bytes = ir.let(start + tile * self.tile_stride), self.tile.code_bytes
            sums = self._sums(own, group)
            if self.tile.group_bytes > CACHE_LINE:
                self.prefetch(own + code_bytes, self.tile.group_bytes - code_bytes)
            qparams = self.group_qparams(own)
            for token, half in product(self.tokens, HALVES):
                step = self.token_float(token, self.layout.half_step(group, 0))
                if qparams:
                    step, x_sum = ir.let(step * qparams[0][0, half]), self.token_float(token, self.layout.sum(group))
                    self._add_to(self._index(tile, token, half, _OFFSETS), qparams[-1][0, half], x_sum)
                for plane in _PLANES:
                    found, *finer = (sums[token, byte, plane].of_half(half) for byte in self.layout.entry_bytes)
                    if finer:
                        found = ir.fma(finer[0], ir.constant(1 / FINE_STEPS, self.ops.floats), found)
                    self._add_to(self._index(tile, token, half, plane), found, step)

    def _sums(self, start: Expr, group: Expr) -> _Sums:
        chunk_bytes = self.geometry.chunk_bytes(self.format.bits)
        chunks = self.format.group_cols // self.geometry.chunk_cols
        unroll, terms = min(self.schedule.unroll, chunks), chunks * self.geometry.quads * len(self._added_in_bytes)
        sums = {x: _PlaneSums(self.ops, terms) for x in product(self.tokens, self.layout.entry_bytes, _PLANES)}
        with ir.repeat(self.rolled(chunks // unroll)) as iteration:
            first = ir.let(iteration * unroll)
            for within in range(unroll):
                self.prefetch(start + first * chunk_bytes, unroll * chunk_bytes, within, unroll)
                tables = self.layout.tables(group) + (first + within) * 4 * self.geometry.chunk_cols
                self._add_chunk(start + (first + within) * chunk_bytes, tables, sums)
        return sums

    def _indices(self, start: Expr) -> list[tuple[Expr, ...]]:
        """A chunk's lookup indices, by plane and nibble."""
        low, high = (self.weights.load(start + plane * self.isa.vector_bytes, self.ops.bytes) for plane in (0, 1))
        stored = [self.ops.split(low, 0), self.ops.split(high, 1)]
        if self.geometry.quads > 1:  # an index then has its quad's place too, which would cancel
            return [*stored, self.ops.split(ir.let(low ^ high), 2)]
        return [*stored, tuple(ir.let(a ^ b) for a, b in zip(*stored, strict=True))]

    def _add_chunk(self, start: Expr, tables: Expr, sums: _Sums) -> None:
        indices = self._indices(start)
        for nibbles, token, byte in product(self._added_in_bytes, self.tokens, self.layout.entry_bytes):
            own = tables + token * self.token_stride + byte * self.layout.byte_stride
            loaded = {x: self.ops.load_table(self.inputs, own + x * 16 * self.geometry.quads) for x in nibbles}
            for plane in _PLANES:
                found = (self.ops.lookup(loaded[nibble], indices[plane][nibble]) for nibble in nibbles)
                sums[token, byte, plane].add(ir.let(functools.reduce(add, found)))

    def _coefficients(self, tail: Expr, half: int) -> list[Expr]:
        """The coefficient of each total. Those of the planes are doubled, as the steps are halved."""
        floats, ints, size = self.ops.floats, f"int32x{self.geometry.lanes}", 4 * self.geometry.lanes
        first = tail + self.tile.float_bytes + half * size
        words = [self.weights.load(first + byte * self.tile.level_bytes, ints) for byte in (0, 1)]

        def coefficient(signs: tuple[int, ...], share: float) -> Expr:
            def signed_sum(word: Expr) -> Expr:
                levels = (word << ir.constant(24 - 8 * code, ints) >> ir.constant(24, ints) for code in range(4))
                terms = (level * ir.constant(sign, ints) for level, sign in zip(levels, signs, strict=True))
                return ir.cast(functools.reduce(add, terms), floats)

            coarse, fine = map(signed_sum, words)
            return ir.let(ir.fma(fine, ir.constant(1 / FINE_STEPS, floats), coarse) * ir.constant(share, floats))

        of_offsets = (
            ir.constant(1, floats) if self.format.scale_format.has_offsets else coefficient((1, 1, 1, 1), 1 / 4)
        )
        return [*(coefficient(signs, 1 / 2) for signs in _SIGNS), of_offsets]

    def end_pass(self, tail: Expr, first_row: Expr) -> None:
        with ir.repeat(self._in_flight) as tile:
            own = ir.let(tail + tile * self.tile_stride)
            row_scales = self.row_qparams(own, 0, "float32")
            offsets = {} if self.format.scale_format.per_group else self.row_qparams(own, 1, "float32")
            for half in HALVES:
                coefficients = self._coefficients(own, half)
                for token in self.tokens:
                    y = ir.constant(0, self.ops.floats)
                    for term, coefficient in enumerate(coefficients):
                        y = ir.fma(coefficient, self._totals[self._index(tile, token, half, term)], y)
                    y *= row_scales[0, half]
                    if offsets:
                        y = ir.fma(offsets[0, half], self.token_float(token, self.layout.whole_sum), y)
                    index = token * self.y_stride + first_row + tile * self.row_stride + half * self.geometry.lanes
                    self.y.store(index * 4, y * self.token_float(token, self.layout.token_scale))
