"""Stacked codes times pairs of tokens, by `smmla`.

With four tokens, the totals stay in registers. With eight, a block's codes do, and a loop goes over the pairs.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, StackArray
from tmac_py.codegen.loop_nest import RowVectors
from tmac_py.codegen.planes import HALVES
from tmac_py.codegen.stacked.layout import TOKENS_IN_REGISTERS
from tmac_py.codegen.stacked.loop_nest import BYTES, FLOATS, INTS, StackedLoopNest
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel

_FIRST_ROWS = (0, 2)
_PARTS = list(product(HALVES, _FIRST_ROWS))
"""The vectors of a pair's results. The lanes of each are two rows of a half, for the first token and for the second."""

_ByPart = list[Expr]


def _by_part(qparams: RowVectors) -> _ByPart:
    return [ir.let(ir.shuffle([qparams[0, half]], [row, row, row + 1, row + 1])) for half, row in _PARTS]


def _two_rows(stacks: list[Expr], row: int) -> Expr:
    """A vector with all eight columns of two rows."""
    return ir.let(ir.shuffle(stacks, [4 * lane + col for lane in (row, 4 + row, row + 1, 5 + row) for col in range(4)]))


class SmmlaProduct(StackedLoopNest):
    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        super().__init__(isa, kernel, prepared_tokens=2)
        self.totals = StackArray(self.schedule.tokens // 2 * len(_PARTS), FLOATS)
        self.loops_over_pairs = self.schedule.tokens > TOKENS_IN_REGISTERS

    def emit(self) -> None:
        with ir.repeat((self.token_count + self.schedule.tokens - 1) // self.schedule.tokens) as token_tile:
            self._first_token = ir.let(token_tile * self.schedule.tokens)
            super().emit()

    @contextmanager
    def _pairs(self) -> Iterator[list[ir.Index]]:
        """Yields the pairs that are in flight together, by their numbers in the tile of tokens."""
        if not self.loops_over_pairs:
            yield list(range(self.schedule.tokens // 2))
            return
        left = ir.minimum(self.token_count - self._first_token, ir.int64(self.schedule.tokens))
        with ir.repeat((left + 1) // 2) as pair:
            yield [pair]

    def _load(self, pair: ir.Index, offset: ir.Index, dtype: str = FLOATS) -> Expr:
        return self.inputs.load((self._first_token + 2 * pair) * self.token_stride + offset, dtype)

    def begin_pass(self) -> None:
        for index in range(self.schedule.tokens // 2 * len(_PARTS)):
            self.totals[index] = ir.constant(0, FLOATS)

    def _codes(self, start: Expr) -> Iterator[_ByPart]:
        """Yields the operands for each eight columns of a block, loading them on demand."""
        for index in (0, 1):
            stacks = self.four_stacks(start, index)
            for first in (0, 2):
                by_half = [self.by_half(_two_rows(stacks[first : first + 2], row)) for row in _FIRST_ROWS]
                yield [by_half[row // 2][half] for half, row in _PARTS]

    def _block_totals(self, codes: Iterable[_ByPart], pairs: list[ir.Index], group: Expr, block: Expr) -> list[_ByPart]:
        """`smmla`, for two rows: sums[row, token] += sum(byte[row, col] * q[token, col] for col in range(8))"""
        layout, totals = self.layout, []
        sums = [
            [self._load(x, layout.initial_sum(group, block, half) + 8 * row, INTS) for half, row in _PARTS]
            for x in pairs
        ]
        for k_slice, of_parts in enumerate(codes):
            for pair, own in zip(pairs, sums, strict=True):
                q = self._load(pair, layout.rounded(group, block) + 16 * k_slice, BYTES)
                for part, rows in enumerate(of_parts):
                    own[part] = ir.let(ir.intrinsic(INTS, "aarch64.neon.smmla", own[part], rows, q))
        for pair, own in zip(pairs, sums, strict=True):
            found = [self.block_sums(*own[index::2]) for index in (0, 1)]
            steps = [self._load(pair, layout.step(group, block, half)) for half in HALVES]
            totals.append([found[row // 2][half] * steps[half] for half, row in _PARTS])
        return totals

    def _add(self, pair: ir.Index, terms: list[tuple[_ByPart, _ByPart]]) -> None:
        """totals += sum(a * b for a, b in terms)"""
        for part in range(len(_PARTS)):
            total = self.totals[pair * len(_PARTS) + part]
            for a, b in terms:
                total = ir.fma(a[part], b[part], total)
            self.totals[pair * len(_PARTS) + part] = total

    def add_group(self, start: Expr, group: Expr) -> None:
        ones = [ir.constant(1, FLOATS)] * len(_PARTS)
        scales, *centres = list(map(_by_part, self.scales_and_centres(start))) or [ones]

        def centre_terms(pair: ir.Index) -> list[tuple[_ByPart, _ByPart]]:
            return [([self._load(pair, self.layout.sum(group))] * len(_PARTS), x) for x in centres]

        is_one_block = self.layout.blocks == 1  # one loop over the pairs then does all
        with ir.repeat(self.rolled(self.layout.blocks)) as block:
            block_start = ir.let(start + block * self.block_bytes)
            self.prefetch(block_start, self.block_bytes)
            codes = list(self._codes(block_start)) if self.loops_over_pairs else self._codes(block_start)
            with self._pairs() as pairs:
                for pair, totals in zip(pairs, self._block_totals(codes, pairs, group, block), strict=True):
                    self._add(pair, [(totals, scales), *(centre_terms(pair) if is_one_block else ())])
        if centres and not is_one_block:
            with self._pairs() as pairs:
                for pair in pairs:
                    self._add(pair, centre_terms(pair))

    def end_pass(self, tail: Expr, first_row: Expr) -> None:
        row_scales, *stored_centres = map(_by_part, self.row_scales_and_centres(tail))
        with self._pairs() as pairs:
            for pair in pairs:
                y = [self.totals[pair * len(_PARTS) + part] * scale for part, scale in enumerate(row_scales)]
                for centres in stored_centres:
                    y = list(map(ir.fma, centres, [self._load(pair, self.layout.whole_sum)] * len(_PARTS), y))
                y = [ir.let(total * self._load(pair, self.layout.token_scale)) for total in y]
                for token in (0, 1):  # the batch is padded with its last token, whose results those then repeat
                    at = ir.minimum(self._first_token + 2 * pair + token, self.token_count - 1)
                    self.y.store((at * self.y_stride + first_row) * 4, ir.shuffle(y, range(token, 4 * len(_PARTS), 2)))
