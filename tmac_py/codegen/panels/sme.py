"""The microkernel for Arm's matrix unit. `smopa` adds the outer product of a vector of tokens and one of rows to a tile
of sums, and the unit has four such tiles.

Its vectors have any length, so predicates cut them off at the panel's last row and at the record's last token.
"""

from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.codegen.panels.layout import PEAK_SHIFT, STEPS_BYTES
from tmac_py.codegen.panels.microkernel import MicrokernelLoopNest
from tmac_py.values.panels import PANEL_ROWS, KBlocking

_BYTES, _INTS, _FLOATS = "int8xvscalex16", "int32xvscalex4", "float32xvscalex4"
_HALVES = (0, 1)
_ALL_TILES = 0xFF


def _sve(dtype: str, name: str, *arguments: Expr) -> Expr:
    return ir.let(ir.intrinsic(dtype, f"aarch64.sve.{name}", *arguments))


def _below(first: Expr, end: int, each: int) -> Expr:
    """The predicate for the elements from `first` to `end`, each of which takes `each` lanes."""
    return _sve(f"boolxvscalex{4 * each}", "whilelt", ir.int64(first * each), ir.int64(end * each))


def _load(memory: Memory, offset: Expr, dtype: str, predicate: Expr) -> Expr:
    return ir.effect(dtype, "aarch64.sve.ld1", predicate, memory.address(offset))


class MatrixMicrokernel(MicrokernelLoopNest):
    def emit(self) -> None:
        """kernels/runtime/panels/streaming.h turns the unit on."""
        with ir.in_streaming_mode():
            super().emit()

    def _sum_tiles(self, weights: Expr, q: Expr, cols: Expr, rows: list[Expr], tokens: list[Expr]) -> None:
        of_rows = [_below(row, PANEL_ROWS, 4) for row in rows]
        of_tokens = [_below(token, self.record.tokens, 4) for token in tokens]
        ir.effect("void", "aarch64.sme.zero", _ALL_TILES)
        with ir.repeat(cols // 4) as k_slice:
            w = [_load(self.panel, weights + 4 * (k_slice * PANEL_ROWS + rows[i]), _BYTES, of_rows[i]) for i in _HALVES]
            at = q + 4 * k_slice * self.record.tokens
            x = [_load(self.records, at + 4 * tokens[i], _BYTES, of_tokens[i]) for i in _HALVES]
            for i, j in product(_HALVES, _HALVES):
                ir.effect("void", "aarch64.sme.smopa.wide", 2 * i + j, of_tokens[i], of_rows[j], x[i], w[j])

    def _initial_sums(self, in_panel: Expr, in_record: Expr, token: Expr, row: Expr) -> Expr:
        sums = _sve(_INTS, "dup.x", self.records.load(in_record + 4 * token, "int32"))
        if self.record.k_blocking is not KBlocking.HALVES:
            return sums
        at, k_slice = self.peak_of(in_record, token)
        weights = _load(self.panel, in_panel + STEPS_BYTES + k_slice + 4 * row, _BYTES, _below(row, PANEL_ROWS, 4))
        high = ir.view(_sve(_INTS, "dup.x", self.records.load(at, "int32")), _BYTES)
        return _sve(_INTS, "sdot", sums, weights, high) << _sve(_INTS, "dup.x", ir.constant(PEAK_SHIFT, "int32"))

    def _add_to_totals(self, tile: int, within: Expr, in_panel: Expr, in_record: Expr, token: Expr, row: Expr) -> None:
        own, firsts = _below(row, PANEL_ROWS, 1), ir.let(self._initial_sums(in_panel, in_record, token, row))
        sums = ir.effect(_INTS, "aarch64.sme.read.horiz", firsts, own, tile, ir.cast(within, "int32")) + firsts
        scaled = ir.cast(sums, _FLOATS) * _load(self.panel, in_panel + 4 * row, _FLOATS, own)
        step = _sve(_FLOATS, "dup.x", self.records.load(in_record + self.record.steps + 4 * token, "float32"))
        at = ir.let(4 * (token * PANEL_ROWS + row))
        totals = ir.fma(scaled, step, _load(self.totals, at, _FLOATS, own))
        ir.effect("void", "aarch64.sve.st1", totals, own, self.totals.address(at))

    def add_k_block(self, in_panel: Expr, in_record: Expr, cols: Expr) -> None:
        lanes = ir.let(4 * ir.vector_scale())
        across, down = ((count - 1) // (2 * lanes) + 1 for count in (PANEL_ROWS, self.record.tokens))
        with ir.repeat(down) as token_pair, ir.repeat(across) as row_pair:
            tokens, rows = ([ir.let((2 * pair + i) * lanes) for i in _HALVES] for pair in (token_pair, row_pair))
            self._sum_tiles(in_panel + STEPS_BYTES, in_record + self.record.header_bytes, cols, rows, tokens)
            for i in _HALVES:
                with ir.loop(ir.minimum(lanes, self.record.tokens - tokens[i])) as within:
                    for j in _HALVES:
                        self._add_to_totals(2 * i + j, within, in_panel, in_record, tokens[i] + within, rows[j])
