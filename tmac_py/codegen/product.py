"""The product, written once for every instruction set and schedule.

    y[row] = sum over groups of  offset * sum(x)
           + sum over blocks of  scale * step / 2 * sum over planes and quads of  2**plane * table[quad, nibble]

docs/kernels.md gives the layout of the weights and the tables.
"""

from functools import reduce
from itertools import product
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.primitives import PRIMITIVES, Primitives, Weights
from tmac_py.codegen.schedule import Kernel
from tmac_py.codegen.tables import footer_offset

_CACHE_LINE = 64
_HALVES = (0, 1)  # a tile is two vectors of rows

Shares = dict[int, Weights]
"""What a vector of codes adds to each half of its tile."""


def _code_vectors(bits: int) -> list[Shares]:
    """The vectors of one chunk of a tile, in memory order: planes in pairs, and then the odd one out."""
    vectors = [{half: (1 << plane, 2 << plane)} for plane in range(0, bits - 1, 2) for half in _HALVES]
    top = 1 << (bits - 1)
    return [*vectors, {0: (top, 0), 1: (0, top)}] if bits % 2 else vectors


class _BlockSums:
    """The integer sums of one tile and one token over one block."""

    def __init__(self, ops: Primitives, vectors: list[Shares]) -> None:
        self._ops, self._vectors = ops, vectors
        count = len(vectors) if ops.weighs_late else len(_HALVES)
        self._sums = [Register(ir.constant(0, ops.sums)) for _ in range(count)]

    def add(self, vector: int, found: Expr) -> None:
        shares = {vector: (1, 1)} if self._ops.weighs_late else self._vectors[vector]
        for slot, weights in shares.items():
            self._sums[slot].set(self._ops.accumulate(self._sums[slot].get(), found, weights))

    def of_half(self, half: int) -> Expr:
        if not self._ops.weighs_late:
            return self._ops.widen(self._sums[half].get())
        pairs = zip(self._sums, self._vectors, strict=True)
        terms = [self._ops.weigh(sums.get(), shares[half]) for sums, shares in pairs if half in shares]
        return self._ops.widen(reduce(add, terms))


class _Product:
    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        pointers = [Memory.argument(name) for name in ("weights", "tables", "y")]
        self.passes, self.groups, self.blocks_per_group, self.block_cols = (
            ir.int_argument(name) for name in ("passes", "groups", "blocks_per_group", "block_cols")
        )
        self.tile_stride, self.table_stride, self.y_stride, self.prefetch_bytes = (
            ir.int_argument(name) for name in ("tile_stride", "table_stride", "y_stride", "prefetch_bytes")
        )
        self.weights, self.tables, self.y = map(Memory.at, pointers)
        self.isa, self.format, self.schedule = isa, kernel.format, kernel.schedule
        self.vectors = _code_vectors(self.format.bits)
        self.tiles, self.tokens = range(self.schedule.rows // isa.tile_rows), range(self.schedule.tokens)
        self.ops = PRIMITIVES[isa.name](isa, self.schedule.variant, len(self.tiles) * len(self.vectors))
        self.floats = f"float32x{isa.lanes}"
        self.chunk_bytes = len(self.vectors) * isa.vector_bytes
        self.block_bytes = self.format.block_cols // isa.chunk_cols * self.chunk_bytes
        self.code_bytes = ir.let(self.blocks_per_group * self.block_bytes)
        self.float_bytes = 2 * isa.tile_rows * (1 + self.format.zeros)
        self.blocks = ir.let(self.groups * self.blocks_per_group)
        self.footer = ir.let(footer_offset(self.blocks, self.format.block_cols))

    def emit(self) -> None:
        group_bytes = ir.let(self.code_bytes + self.float_bytes)
        with ir.loop(0, self.passes) as row_pass:
            self.pass_start = start = ir.let(row_pass * len(self.tiles) * self.tile_stride)
            slots = product(self.tiles, _HALVES, self.tokens)
            self.totals = {slot: Register(ir.constant(0, self.floats)) for slot in slots}
            with ir.loop(0, self.groups) as group:
                self._group(ir.let(start + group * group_bytes), ir.let(group * self.blocks_per_group))
            self._store(ir.let(start + self.groups * group_bytes), ir.let(row_pass * self.schedule.rows))

    def _halves(self, offset: Expr, element: str) -> dict[tuple[int, int], Expr]:
        """One float a row, for each half of each tile in flight."""
        dtype, size = f"{element}x{self.isa.lanes}", ir.parts(element)[1] * self.isa.lanes
        loaded = {
            (tile, half): self.weights.load(offset + tile * self.tile_stride + half * size, dtype)
            for tile, half in product(self.tiles, _HALVES)
        }
        return {slot: ir.let(ir.cast(value, self.floats)) for slot, value in loaded.items()}

    def _footer(self, token: int, offset: ir.Index) -> Expr:
        return self.tables.load(self.footer + token * self.table_stride + offset, "float32")

    def _prefetch(self, offset: Expr, size: int) -> None:
        ahead = offset + self.prefetch_bytes
        if others := len(self.tiles) - 1:  # past its end, a tile's successor lies beyond the other tiles in flight
            ahead = ir.let(
                ir.select(ahead < self.pass_start + self.tile_stride, ahead, ahead + others * self.tile_stride)
            )
        for tile, line in product(self.tiles, range(0, size, _CACHE_LINE)):
            self.weights.prefetch(ahead + tile * self.tile_stride + line)

    def _group(self, start: Expr, first_block: Expr) -> None:
        floats = ir.let(start + self.code_bytes)
        self._prefetch(floats, self.float_bytes)
        scales = self._halves(floats, "float16")
        x_sums = [Register(ir.constant(0, "float32")) for _ in self.tokens]
        with ir.loop(0, self.blocks_per_group) as within:
            block = ir.let(first_block + within)
            sums = self._block(ir.let(start + within * self.block_bytes), ir.let(block * (4 * self.format.block_cols)))
            for token in self.tokens:
                half_step = ir.splat(self._footer(token, block * 8), self.isa.lanes)
                x_sums[token].set(x_sums[token].get() + self._footer(token, block * 8 + 4))
                for (tile, half), scale in scales.items():
                    total, dot = self.totals[tile, half, token], ir.cast(sums[tile, token].of_half(half), self.floats)
                    total.set(ir.fma(dot * half_step, scale, total.get()))
        # Without zeros the offset is -scale / 2, and is not stored.
        offsets = self._halves(floats + 2 * self.isa.tile_rows, "float16") if self.format.zeros else scales
        for (tile, half, token), total in self.totals.items():
            x_sum = x_sums[token].get() if self.format.zeros else x_sums[token].get() * ir.constant(-0.5, "float32")
            total.set(ir.fma(offsets[tile, half], ir.splat(x_sum, self.isa.lanes), total.get()))

    def _block(self, codes: Expr, tables: Expr) -> dict[tuple[int, int], _BlockSums]:
        sums = {slot: _BlockSums(self.ops, self.vectors) for slot in product(self.tiles, self.tokens)}
        chunks = self.format.block_cols // self.isa.chunk_cols
        unroll = min(self.schedule.unroll, chunks)
        self._prefetch(codes, self.block_bytes)
        # LLVM would unroll a constant trip count by itself, so a rolled loop takes its count from an argument.
        steps = 1 if unroll == chunks else self.block_cols // (unroll * self.isa.chunk_cols)
        with ir.loop(0, steps) as step:
            for within in range(unroll):
                chunk = ir.let(step * unroll + within)
                self._chunk(codes + chunk * self.chunk_bytes, tables + chunk * (4 * self.isa.chunk_cols), sums)
        return sums

    def _chunk(self, codes: Expr, tables: Expr, sums: dict[tuple[int, int], _BlockSums]) -> None:
        """Each index is made once for all tokens, and each table is loaded once for all rows."""
        indices = {}
        for stream, (tile, vector) in enumerate(product(self.tiles, range(len(self.vectors)))):
            offset = codes + tile * self.tile_stride + vector * self.isa.vector_bytes
            indices[tile, vector] = self.ops.split(self.weights.load(offset, self.ops.bytes), stream)
        for token, nibble in product(self.tokens, (0, 1)):
            table = self.ops.load_table(self.tables, tables + token * self.table_stride + nibble * 16 * self.isa.quads)
            for (tile, vector), index in indices.items():
                sums[tile, token].add(vector, ir.let(self.ops.lookup(table, index[nibble])))

    def _store(self, units: Expr, first_row: Expr) -> None:
        row_units = self._halves(units, "float32")
        for (tile, half, token), total in self.totals.items():
            token_unit = ir.splat(self._footer(token, self.blocks * 8), self.isa.lanes)
            index = token * self.y_stride + first_row + tile * self.isa.tile_rows + half * self.isa.lanes
            self.y.store(index * 4, total.get() * row_units[tile, half] * token_unit)


def emit_product(isa: Isa, kernel: Kernel) -> None:
    """The body of a `tmac_product_fn`."""
    _Product(isa, kernel).emit()
