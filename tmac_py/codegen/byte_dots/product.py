"""The product of the `bytes` family, written once for every width, instruction set and number of tokens.

for row, token:
    for group:
        total = 0
        for block:
            total += step[token, block] * sum(value[row, col] * q[token, col] for col in block)
        y[token, row] += scale[row, group] * total + centre[row, group] * sum(x[token, group])

A value is the code's level, or the code less 2**(bits - 1). It is multiplied with a bias that makes it unsigned, and
the initial sums cancel that bias. The centre is the weight whose value is 0. With minimums, a value is the code itself
and the centre is -minimum. Where two groups share a block, the scale and the step change places.

A tensor's own levels are rounded to int8. With 16-bit inputs, their residuals are multiplied by the first q too.
"""

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product, starmap

from tmac_py.codegen import ir
from tmac_py.codegen.byte_dots.layout import InputLayout, Pack, bias_for, byte_tile, is_stacked
from tmac_py.codegen.byte_dots.primitives import Avx2Bytes, family_primitives, in_batches
from tmac_py.codegen.byte_dots.sums import ByAccumulator, SubBlock, Weights, add_in_a_loop, add_unrolled
from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.family import BATCH_TOKENS, FINE_STEPS
from tmac_py.codegen.ir import Expr, Register, StackArray
from tmac_py.codegen.loop_nest import LoopNest
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel

_QParams = Callable[[ir.Index], list[ByAccumulator]]
"""Gives, for a group of a span: nothing, its scales, or its scales and its centres."""


def _add_products(totals: list[Register], a: ByAccumulator, b: ByAccumulator) -> None:
    for total, *pair in zip(totals, a, b, strict=True):
        total.set(ir.fma(pair[0], pair[1], total.get()))


class _ByteProduct(LoopNest):
    """A `record` is the offset of the prepared activations of one token, or of two."""

    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        format = kernel.format
        super().__init__(isa, kernel, byte_tile(isa, format), max(1, BLOCK_COLS // format.group_cols))
        self.layout, self.pack = InputLayout(isa, kernel.preparation, self.groups, ir.let), Pack(format.bits)
        self.ops = family_primitives(isa, self.schedule.family)(isa, bias_for(isa, kernel.preparation))
        self.places = list(product(self.tiles, range(self.tile.parts)))
        self.accumulators = range(len(self.places) * self.layout.tokens)
        self.per_tile = self.tile.parts * self.layout.tokens
        self.is_stacked = is_stacked(isa, format.value_bits)
        middle = 2 ** (format.bits - 1) if format.is_even else None
        self._centre_code = 0 if kernel.preparation.for_minimums else middle
        self.slice_count = self.layout.sub_block_cols // self.ops.slice_cols
        self._tables = self._level_tables()

    def _level_tables(self) -> list[Expr]:
        """Zero or one table of levels, or one for each of their two bytes. All tiles store the same tables."""
        ops, tile = self.ops, self.tile
        if not self.format.own_levels:
            return [ops.table(self.format.levels, ops.bias)] if self.format.levels else []
        first = self.groups * tile.group_bytes + tile.float_bytes
        return [ops.stored_table(self.weights, first + x * tile.level_bytes, ops.bias) for x in self.layout.input_bytes]

    def unpacking(self, start: Expr, block: Expr, sub_block: ir.Index) -> Weights:
        """Loads and unpacks each k-slice on demand, so that few vectors are live at once. With two tables of levels,
        the caller does the lookups."""
        pack = self.pack
        first_byte = ir.let(
            start + block * (self.tile.code_bytes // self.layout.blocks) + sub_block * self.tile.group_bytes
        )

        @functools.cache
        def stored(tile: int, vector: int) -> Expr:
            offset = tile * self.tile_stride + vector * self.isa.vector_bytes
            return self.weights.load(first_byte + offset, self.ops.bytes)

        def code_vector(quad: int, tile: int, part: int) -> Expr:
            packs_before, code = divmod(quad * self.tile.parts + part, pack.codes)
            fields = pack.fields_of(code)
            if self.is_stacked:
                fields = [fields[0]._replace(vector_bit=0, bits=fields[0].vector_bit + fields[0].bits)]
            vectors = [stored(tile, packs_before * pack.vectors + x.vector) for x in fields]
            codes = self.ops.code(fields, vectors)
            return ir.let(self.ops.looked_up(self._tables[0], codes) if len(self._tables) == 1 else codes)

        def of_slice(k_slice: int) -> ByAccumulator:
            quads = range(k_slice * self.ops.slice_cols // 4, (k_slice + 1) * self.ops.slice_cols // 4)
            return self.ops.arrange([[code_vector(quad, *place) for place in self.places] for quad in quads])

        return of_slice

    def qparams_of(self, start: Expr, group: ir.Index) -> list[ByAccumulator]:
        found = self.group_qparams(start + group * self.tile.group_bytes, self._centre_code)
        return [self.ops.spread(by_place.values()) for by_place in found]

    def _sums(
        self, weights: Weights, inputs: Sequence[tuple[ir.Index, int]], span: Expr, block: Expr, sub_block: ir.Index
    ) -> list[ByAccumulator]:
        """sum(value * q) as floats, for each pair of a record and a byte of its inputs."""
        ops, layout = self.ops, self.layout
        firsts = (record + layout.initial_sum(span, block, byte, sub_block) for record, byte in inputs)
        sums = [[ops.initial_sum(self.inputs, x, i % self.per_tile) for i in self.accumulators] for x in firsts]
        within = sub_block * layout.sub_block_cols * layout.tokens
        offsets = [record + layout.q(span, block, byte) + within for record, byte in inputs]
        work = SubBlock(ops, self.inputs, offsets, weights, self.slice_count, self.rolled)
        add_products = add_in_a_loop if isinstance(ops, Avx2Bytes) and self.schedule.tokens > 1 else add_unrolled
        return list(map(self._as_floats, add_products(work, sums)))

    def _sub_block_sums(
        self, weights: Weights, records: Sequence[ir.Index], span: Expr, block: Expr, sub_block: ir.Index
    ) -> list[ByAccumulator]:
        """One sub-block's sums for each record, with the residuals of 16-bit inputs added."""

        def levels(table: Expr) -> Weights:
            return lambda k_slice: [ir.let(self.ops.looked_up(table, codes)) for codes in weights(k_slice)]

        def refined(coarse: ByAccumulator, fine: ByAccumulator) -> ByAccumulator:
            share = ir.constant(1 / FINE_STEPS, self.ops.floats)
            return [ir.fma(fine[i], share, coarse[i]) for i in self.accumulators]

        values, *residuals = map(levels, self._tables) if len(self._tables) == 2 else [weights]
        found = self._sums(values, list(product(records, self.layout.input_bytes)), span, block, sub_block)
        if len(self.layout.input_bytes) == 2:
            found = list(starmap(refined, in_batches(found, 2)))
        for fine in residuals:
            found = list(map(refined, found, self._sums(fine, [(x, 0) for x in records], span, block, sub_block)))
        return found

    def _as_floats(self, sums: ByAccumulator) -> ByAccumulator:
        found, each = list(map(self.ops.as_floats, sums)), self.layout.tokens
        for i in (i for i in self.accumulators if self.is_stacked and i % self.per_tile >= each):
            found[i] = ir.view(sums[i], self.ops.floats) - ir.view(sums[i - each], self.ops.floats)
        return found

    def _steps(self, record: ir.Index, span: Expr, block: ir.Index) -> ByAccumulator:
        offsets = (self.layout.step(span, block, i // self.layout.tokens) for i in self.accumulators)
        return [self.ops.number(self.inputs, record + offset) for offset in offsets]

    def _of_record(self, offset: ir.Index) -> ByAccumulator:
        return [self.ops.number(self.inputs, offset)] * len(self.accumulators)

    @contextmanager
    def _sub_blocks(self) -> Iterator[Sequence[ir.Index]]:
        """The four parts of stacked codes leave no registers for two sub-blocks at once."""
        if not self.is_stacked or self.schedule.tokens > 1:
            yield range(self.layout.sub_blocks)
            return
        with ir.repeat(self.rolled(self.layout.sub_blocks)) as sub_block:
            yield [sub_block]

    def add_span(
        self,
        weights_of: Callable[[Expr, ir.Index], Weights],
        qparams_of: _QParams,
        records: Sequence[ir.Index],
        span: Expr,
        totals: list[list[Register]],
    ) -> None:
        """`totals` are by record and accumulator."""
        layout, shares_blocks = self.layout, self.layout.sub_blocks > 1

        def add_centres(qparams: list[ByAccumulator], group: ir.Index) -> None:
            for centres, (record, own) in product(qparams[1:], zip(records, totals, strict=True)):
                _add_products(own, centres, self._of_record(record + layout.sum(span, group)))

        # Adding to -0.0 changes nothing, so LLVM drops that.
        inner = [[Register(ir.constant(-0.0, self.ops.floats)) for _ in self.accumulators] for _ in records]
        with ir.repeat(self.rolled(layout.blocks)) as block, self._sub_blocks() as sub_blocks:
            for sub_block in sub_blocks:
                sums = self._sub_block_sums(weights_of(block, sub_block), records, span, block, sub_block)
                qparams = qparams_of(sub_block) if shares_blocks else []
                for record, own, found in zip(records, inner, sums, strict=True):
                    _add_products(own, found, qparams[0] if shares_blocks else self._steps(record, span, block))
                add_centres(qparams, sub_block)
        qparams = [] if shares_blocks else qparams_of(0)
        scales = qparams[0] if qparams else [ir.constant(1, self.ops.floats)] * len(self.accumulators)
        for record, own, found in zip(records, totals, inner, strict=True):
            _add_products(own, [x.get() for x in found], self._steps(record, span, 0) if shares_blocks else scales)
        add_centres(qparams, 0)

    def end_pass(self, tail: Expr, first_row: Expr) -> None:
        row_scales, *centres = (self.ops.spread(x.values()) for x in self.row_scales_and_centres(tail))

        def write(record: ir.Index, totals: ByAccumulator, tokens: Sequence[ir.Index]) -> None:
            y = [Register(total * scale) for total, scale in zip(totals, row_scales, strict=True)]
            for own in centres:
                _add_products(y, own, self._of_record(record + self.layout.whole_sum))
            token_scale = self.ops.number(self.inputs, record + self.layout.token_scale)
            results = [ir.let(total.get() * token_scale) for total in y]
            for within, token in enumerate(tokens):
                for (tile, part), rows in zip(self.places, self.ops.rows_of(within, results), strict=True):
                    index = token * self.y_stride + first_row + tile * self.row_stride + part * self.tile.lanes
                    self.y.store(4 * index, rows)

        self.write_records(write)

    @abstractmethod
    def write_records(self, write: Callable[[ir.Index, ByAccumulator, Sequence[ir.Index]], None]) -> None:
        """Calls `write` with each record, its totals and its tokens."""


class TokenProduct(_ByteProduct):
    """One token. Its totals stay in registers, and several tiles may be in flight."""

    def begin_pass(self) -> None:
        self.totals = [Register(ir.constant(0, self.ops.floats)) for _ in self.accumulators]

    def add_group(self, start: Expr, group: Expr) -> None:
        sub_block_bytes = -(-self.tile.group_bytes // self.layout.blocks)

        def weights_of(block: Expr, sub_block: ir.Index) -> Weights:
            unpacked = self.unpacking(start, block, sub_block)

            def of_slice(k_slice: int) -> ByAccumulator:
                self.prefetch(start + (block + sub_block) * sub_block_bytes, sub_block_bytes, k_slice, self.slice_count)
                return unpacked(k_slice)

            return of_slice

        self.add_span(weights_of, functools.partial(self.qparams_of, start), [0], group, [self.totals])

    def write_records(self, write: Callable[[ir.Index, ByAccumulator, Sequence[ir.Index]], None]) -> None:
        write(0, [total.get() for total in self.totals], [0])


class BatchProduct(_ByteProduct):
    """Any number of tokens. A span of one tile is unpacked once, and multiplied by all of them."""

    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        super().__init__(isa, kernel)
        self.in_flight = self.schedule.tokens // self.layout.tokens
        self.token_tiles = ir.let((self.token_count + self.schedule.tokens - 1) // self.schedule.tokens)
        self.unpacked = StackArray(self.layout.span_cols // self.ops.slice_cols * self.per_tile, self.ops.bytes)
        self.totals = StackArray(BATCH_TOKENS // self.layout.tokens * self.per_tile, self.ops.floats)

    def _record(self, number: Expr) -> Expr:
        return ir.let(number * self.layout.tokens * self.token_stride)

    def begin_pass(self) -> None:
        with ir.repeat(self.token_tiles * self.in_flight * self.per_tile) as index:
            self.totals[index] = ir.constant(0, self.ops.floats)

    def add_group(self, start: Expr, group: Expr) -> None:
        def index_of(block: Expr, sub_block: int, k_slice: ir.Index, accumulator: int) -> Expr:
            return ((block + sub_block) * self.slice_count + k_slice) * self.per_tile + accumulator

        def weights_of(block: Expr, sub_block: int) -> Weights:
            return lambda k_slice: [
                ir.let(self.unpacked[index_of(block, sub_block, k_slice, i)]) for i in self.accumulators
            ]

        self.prefetch(start, self.layout.sub_blocks * self.tile.group_bytes)
        with ir.repeat(self.rolled(self.layout.blocks)) as block:
            for sub_block in range(self.layout.sub_blocks):
                unpack = self.unpacking(start, block, sub_block)
                for k_slice in range(self.slice_count):
                    for i, vector in enumerate(unpack(k_slice)):
                        self.unpacked[index_of(block, sub_block, k_slice, i)] = vector
        qparams = [self.qparams_of(start, own) for own in range(self.layout.sub_blocks)]
        with ir.repeat(self.token_tiles) as token_tile:
            numbers = [ir.let(token_tile * self.in_flight + more) for more in range(self.in_flight)]
            totals = [[Register(self.totals[x * self.per_tile + i]) for i in self.accumulators] for x in numbers]
            self.add_span(weights_of, qparams.__getitem__, list(map(self._record, numbers)), group, totals)
            for (number, own), i in product(zip(numbers, totals, strict=True), self.accumulators):
                self.totals[number * self.per_tile + i] = own[i].get()

    def write_records(self, write: Callable[[ir.Index, ByAccumulator, Sequence[ir.Index]], None]) -> None:
        """The batch is padded with its last token, whose results are then written twice."""
        each = self.layout.tokens
        with ir.repeat((self.token_count + each - 1) // each) as number:
            tokens = [ir.minimum(number * each + within, self.token_count - 1) for within in range(each)]
            write(self._record(number), [self.totals[number * self.per_tile + i] for i in self.accumulators], tokens)
