"""The product by tables, written once for every instruction set and schedule.

y[row] = sum over groups of  offset * sum(x) + scale * sum over blocks of  step / 2 * dot
dot    = sum over planes and quads of  2**plane * table[quad, nibble]
"""

import functools
from itertools import product
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.frame import HALVES, Frame, Shares
from tmac_py.codegen.ir import Expr, Register
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.primitives import PRIMITIVES, Primitives
from tmac_py.codegen.schedule import Kernel
from tmac_py.codegen.tables import FINE_STEPS, TableLayout

_Slot = tuple[int, int, int]  # tile, half, token
_Reader = tuple[int, int]  # token, byte of its entries


class _BlockSums:
    """The integer sums of one tile and one token over one block."""

    def __init__(self, ops: Primitives, vectors: list[Shares]) -> None:
        self._ops, self._vectors = ops, vectors
        self._sums = [Register(ops.empty()) for _ in (vectors if ops.weighs_late else HALVES)]

    def add(self, vector: int, found: Expr) -> None:
        shares = {vector: (1, 1)} if self._ops.weighs_late else self._vectors[vector]
        for slot, weights in shares.items():
            self._sums[slot].set(self._ops.accumulate(self._sums[slot].get(), found, weights))

    def of_half(self, half: int) -> Expr:
        if not self._ops.weighs_late:
            return self._ops.as_floats(self._sums[half].get())
        pairs = zip(self._sums, self._vectors, strict=True)
        terms = [self._ops.weigh(sums.get(), shares[half]) for sums, shares in pairs if half in shares]
        return self._ops.as_floats(functools.reduce(add, terms))


class TableProduct(Frame):
    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        super().__init__(isa, kernel)
        self.layout = TableLayout(self.format.group_cols, self.groups, kernel.table_bits)
        self.tokens = range(self.schedule.tokens)
        self.readers = list(product(self.tokens, self.layout.digits))  # each has tables and sums of its own
        self.streams = list(product(self.tiles, range(len(self.vectors))))
        self.chunks = self.format.block_cols // isa.chunk_cols
        self.slots = list(product(self.tiles, HALVES, self.tokens))
        self.ops = PRIMITIVES[isa.family](isa, self.schedule.variant, len(self.streams))

    def begin_pass(self) -> None:
        self.totals = {slot: Register(ir.constant(0, self.ops.floats)) for slot in self.slots}

    def _float(self, token: int, offset: ir.Index) -> Expr:
        return ir.splat(self.inputs.load(token * self.token_stride + offset, "float32"), self.isa.lanes)

    def add_group(self, start: Expr, group: Expr) -> None:
        floats, blocks = self.format.floats, self.layout.blocks
        if self.schedule.has("pipelined"):
            self.waiting = [Register(codes) for codes in self._load_chunk(start)]
        firsts = {slot: ir.constant(-0.0, self.ops.floats) for slot in self.slots}
        if floats == "scales":  # the offset is then -scale / 2, and is not stored
            half_sums = [ir.let(self._float(token, self.layout.sum(group)) * -0.5) for token in self.tokens]
            firsts = {slot: half_sums[slot[2]] for slot in self.slots}
        dots = self.totals if floats == "none" else {slot: Register(first) for slot, first in firsts.items()}
        # One level is a loop, the blocks or the chunks within them: with neither, LLVM mixes the blocks and spills.
        if self.schedule.unroll < self.chunks:
            for block in range(blocks):
                self._block(start, group, block, dots)
        else:
            with ir.repeat(self.rolled(blocks)) as block:
                self._block(start, group, block, dots)
        self.prefetch(start + self.code_bytes, self.group_bytes - self.code_bytes)
        factors = [self.row_floats(start + self.code_bytes, i, "float16") for i in range(self.format.float_count)]
        for slot, total in self.totals.items() if factors else ():
            total.set(ir.fma(dots[slot].get(), factors[0][slot[:2]], total.get()))
            if floats == "zeros":
                total.set(ir.fma(factors[1][slot[:2]], self._float(slot[2], self.layout.sum(group)), total.get()))

    def _block(self, start: Expr, group: Expr, block: ir.Index, dots: dict[_Slot, Register]) -> None:
        sums = {slot: _BlockSums(self.ops, self.vectors) for slot in product(self.tiles, self.readers)}
        unroll = min(self.schedule.unroll, self.chunks)
        with ir.repeat(self.rolled(self.chunks // unroll)) as step:
            first = ir.let(ir.int64(block) * self.chunks + step * unroll)
            for within in range(unroll):
                self.prefetch(start + first * self.chunk_bytes, unroll * self.chunk_bytes, within, unroll)
                chunk = ir.let(first + within)
                self._chunk(
                    self._codes(start, chunk), self.layout.tables(group) + chunk * 4 * self.isa.chunk_cols, sums
                )
        steps = [self._float(token, self.layout.half_step(group, block)) for token in self.tokens]
        for (tile, half, token), dot in dots.items():
            total, *finer = (sums[tile, (token, digit)].of_half(half) for digit in self.layout.digits)
            if finer:
                total = ir.fma(finer[0], ir.constant(1 / FINE_STEPS, self.ops.floats), total)
            dot.set(ir.fma(total, steps[token], dot.get()))

    def _load_chunk(self, start: Expr) -> list[Expr]:
        offsets = [start + tile * self.tile_stride + vector * self.isa.vector_bytes for tile, vector in self.streams]
        return [self.weights.load(offset, self.ops.bytes) for offset in offsets]

    def _codes(self, start: Expr, chunk: Expr) -> list[Expr]:
        if not self.schedule.has("pipelined"):
            return self._load_chunk(start + chunk * self.chunk_bytes)
        # An in-order core stalls on a load's first use, so each chunk is loaded while the one before it is summed.
        arrived, following = [ir.let(codes.get()) for codes in self.waiting], (chunk + 1) * self.chunk_bytes
        for register, codes in zip(self.waiting, self._load_chunk(start + following), strict=True):
            register.set(codes)
        return arrived

    def _chunk(self, codes: list[Expr], tables: Expr, sums: dict[tuple[int, _Reader], _BlockSums]) -> None:
        """Each index is made once for all tokens, and each table is loaded once for all rows."""

        @functools.cache
        def indices(stream: int) -> tuple[Expr, Expr]:
            return self.ops.split(codes[stream], stream)

        @functools.cache
        def table(reader: _Reader, nibble: int) -> Expr:
            start = tables + reader[0] * self.token_stride + reader[1] * self.layout.digit_stride
            return self.ops.load_table(self.inputs, start + nibble * 16 * self.isa.quads)

        lookups = list(product(self.readers, (0, 1), range(len(self.streams))))
        if self.ops.has_few_registers and len(self.streams) > len(self.readers):
            lookups.sort(key=lambda lookup: lookup[2])  # keeps the tables, not the indices
        else:
            for stream in range(len(self.streams)):
                indices(stream)
        for reader, nibble, stream in lookups:
            tile, vector = self.streams[stream]
            sums[tile, reader].add(vector, ir.let(self.ops.lookup(table(reader, nibble), indices(stream)[nibble])))

    def end_pass(self, tail: Expr, first_row: Expr) -> None:
        units = self.row_floats(tail, 0, "float32")
        offsets = self.row_floats(tail, 1, "float32") if self.format.floats == "none" else {}
        for (tile, half, token), total in self.totals.items():
            y = total.get() * units[tile, half]
            if offsets:
                y = ir.fma(offsets[tile, half], self._float(token, self.layout.whole_sum), y)
            index = token * self.y_stride + first_row + tile * self.row_stride + half * self.isa.lanes
            self.y.store(index * 4, y * self._float(token, self.layout.unit))
