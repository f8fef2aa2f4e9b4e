"""The product by tables, written once for every instruction set and schedule.

for row, token:
    for group:
        total = 0
        for block:
            found = sum(2**plane * table[token, quad][nibble[row, plane, quad]] for plane in planes for quad in block)
            total += step[token, block] / 2 * found
        y[token, row] += scale[row, group] * total + offset[row, group] * sum(x[token, group])

This holds because code - midpoint = sum(2**plane * sign[plane]) / 2, where a bit's sign is -1 or +1.
"""

import functools
from itertools import product
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.family import FINE_STEPS
from tmac_py.codegen.ir import Expr, Register
from tmac_py.codegen.loop_nest import CACHE_LINE, LoopNest
from tmac_py.codegen.planes import HALVES, PlaneGeometry, PlaneValues, code_vectors
from tmac_py.codegen.tables.layout import TableLayout
from tmac_py.codegen.tables.primitives import TABLE_PRIMITIVES, TablePrimitives
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel
from tmac_py.values.variants import TableVariant

_Place = tuple[int, int, int]  # tile, half, token
_TableSet = tuple[int, int]  # token, byte of its entries: each has tables and sums of its own


class _BlockSums:
    """The integer sums of one tile and one set of tables over one block."""

    def __init__(self, ops: TablePrimitives, vectors: list[dict[int, PlaneValues]]) -> None:
        self._ops, self._vectors = ops, vectors
        self._sums = [Register(ops.empty()) for _ in (vectors if ops.weighs_late else HALVES)]

    def add(self, vector: int, found: Expr) -> None:
        targets = {vector: (1, 1)} if self._ops.weighs_late else self._vectors[vector]
        for index, values in targets.items():
            self._sums[index].set(self._ops.accumulate(self._sums[index].get(), found, values))

    def of_half(self, half: int) -> Expr:
        if not self._ops.weighs_late:
            return self._ops.as_floats(self._sums[half].get())
        pairs = zip(self._sums, self._vectors, strict=True)
        terms = [self._ops.weigh(sums.get(), values[half]) for sums, values in pairs if half in values]
        return self._ops.as_floats(functools.reduce(add, terms))


class TableProduct(LoopNest):
    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        self.geometry = PlaneGeometry.of(isa)
        super().__init__(isa, kernel, self.geometry.tile(kernel.format))
        self.vectors, self.chunk_bytes = code_vectors(self.format.bits), self.geometry.chunk_bytes(self.format.bits)
        assert isinstance(self.schedule.variant, TableVariant)
        self.variant = self.schedule.variant
        self.layout = TableLayout(kernel.preparation, self.groups, ir.let)
        self.tokens = range(self.schedule.tokens)
        self.table_sets = list(product(self.tokens, self.layout.entry_bytes))
        self.streams = list(product(self.tiles, range(len(self.vectors))))
        self.block_chunks = self.layout.block_cols // self.geometry.chunk_cols
        self.places = list(product(self.tiles, HALVES, self.tokens))
        self.ops = TABLE_PRIMITIVES[isa.simd](isa, self.variant, len(self.streams))

    def begin_pass(self) -> None:
        self.totals = {place: Register(ir.constant(0, self.ops.floats)) for place in self.places}

    def _group_totals(self, group: Expr) -> dict[_Place, Register]:
        if not self.format.scale_format.per_group:  # nothing scales a group, so it adds to the row's own total
            return self.totals
        if not self.format.scale_format.implies_half_a_step:  # adding to -0.0 changes nothing, so LLVM drops that
            return {place: Register(ir.constant(-0.0, self.ops.floats)) for place in self.places}
        # The offset is -scale / 2.
        half_sums = [ir.let(self.token_float(token, self.layout.sum(group)) * -0.5) for token in self.tokens]
        return {(tile, half, token): Register(half_sums[token]) for tile, half, token in self.places}

    def add_group(self, start: Expr, group: Expr) -> None:
        if self.variant.is_pipelined:
            self.waiting = [Register(codes) for codes in self._load_chunk(start)]
        group_totals = self._group_totals(group)
        # Either the blocks or the chunks within them stay a loop. If both are unrolled, LLVM mixes blocks and spills.
        if self.schedule.unroll < self.block_chunks:
            for block in range(self.layout.blocks):
                self._add_block(start, group, block, group_totals)
        else:
            with ir.repeat(self.rolled(self.layout.blocks)) as block:
                self._add_block(start, group, block, group_totals)
        code_bytes = self.tile.code_bytes
        if self.tile.group_bytes > CACHE_LINE:
            self.prefetch(start + code_bytes, self.tile.group_bytes - code_bytes)
        qparams = self.group_qparams(start)
        for (tile, half, token), total in self.totals.items() if qparams else ():
            total.set(ir.fma(group_totals[tile, half, token].get(), qparams[0][tile, half], total.get()))
            if self.format.scale_format.has_offsets:
                total.set(ir.fma(qparams[1][tile, half], self.token_float(token, self.layout.sum(group)), total.get()))

    def _add_block(self, start: Expr, group: Expr, block: ir.Index, group_totals: dict[_Place, Register]) -> None:
        sums = {key: _BlockSums(self.ops, self.vectors) for key in product(self.tiles, self.table_sets)}
        unroll, chunk_bytes = min(self.schedule.unroll, self.block_chunks), self.chunk_bytes
        with ir.repeat(self.rolled(self.block_chunks // unroll)) as iteration:
            first = ir.let(ir.int64(block) * self.block_chunks + iteration * unroll)
            for within in range(unroll):
                self.prefetch(start + first * chunk_bytes, unroll * chunk_bytes, within, unroll)
                chunk = ir.let(first + within)
                codes = self._codes(start, chunk)
                self._add_chunk(codes, self.layout.tables(group) + chunk * 4 * self.geometry.chunk_cols, sums)
        half_steps = [self.token_float(token, self.layout.half_step(group, block)) for token in self.tokens]
        for (tile, half, token), total in group_totals.items():
            found, *finer = (sums[tile, (token, byte)].of_half(half) for byte in self.layout.entry_bytes)
            if finer:
                found = ir.fma(finer[0], ir.constant(1 / FINE_STEPS, self.ops.floats), found)
            total.set(ir.fma(found, half_steps[token], total.get()))

    def _load_chunk(self, start: Expr) -> list[Expr]:
        offsets = [start + tile * self.tile_stride + vector * self.isa.vector_bytes for tile, vector in self.streams]
        return [self.weights.load(offset, self.ops.bytes) for offset in offsets]

    def _codes(self, start: Expr, chunk: Expr) -> list[Expr]:
        if not self.variant.is_pipelined:
            return self._load_chunk(start + chunk * self.chunk_bytes)
        # An in-order core stalls on a load's first use, so each chunk is loaded while the one before it is summed.
        arrived, following = [ir.let(codes.get()) for codes in self.waiting], (chunk + 1) * self.chunk_bytes
        for register, codes in zip(self.waiting, self._load_chunk(start + following), strict=True):
            register.set(codes)
        return arrived

    def _add_chunk(self, codes: list[Expr], tables: Expr, sums: dict[tuple[int, _TableSet], _BlockSums]) -> None:
        """Each index is made once for all tokens, and each table is loaded once for all rows."""

        @functools.cache
        def indices(stream: int) -> tuple[Expr, Expr]:
            return self.ops.split(codes[stream], stream)

        @functools.cache
        def table(table_set: _TableSet, nibble: int) -> Expr:
            token, byte = table_set
            start = tables + token * self.token_stride + byte * self.layout.byte_stride
            return self.ops.load_table(self.inputs, start + nibble * 16 * self.geometry.quads)

        lookups = list(product(self.table_sets, (0, 1), range(len(self.streams))))
        if self.ops.has_few_registers and len(self.streams) > len(self.table_sets):
            lookups.sort(key=lambda lookup: lookup[2])  # keeps the tables in registers, and not the indices
        else:
            for stream in range(len(self.streams)):
                indices(stream)
        for table_set, nibble, stream in lookups:
            tile, vector = self.streams[stream]
            sums[tile, table_set].add(
                vector, ir.let(self.ops.lookup(table(table_set, nibble), indices(stream)[nibble]))
            )

    def end_pass(self, tail: Expr, first_row: Expr) -> None:
        row_scales = self.row_qparams(tail, 0, "float32")
        offsets = self.row_qparams(tail, 1, "float32") if not self.format.scale_format.per_group else {}
        for (tile, half, token), total in self.totals.items():
            y = total.get() * row_scales[tile, half]
            if offsets:
                y = ir.fma(offsets[tile, half], self.token_float(token, self.layout.whole_sum), y)
            index = token * self.y_stride + first_row + tile * self.row_stride + half * self.geometry.lanes
            self.y.store(index * 4, y * self.token_float(token, self.layout.token_scale))
