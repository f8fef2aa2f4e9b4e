"""The product of a panel and a tile of tokens, written once for every instruction that sums in vector registers.

for token, row, k_block:
    dot = sum(byte[row, col] * q[token, col] for col in k_block)
    totals[token, row] += dot * step[row, k_block] * step[token, k_block]
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.byte_dots.layout import value_bias
from tmac_py.codegen.byte_dots.primitives import byte_primitives, in_batches
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.codegen.loop_nest import CACHE_LINE
from tmac_py.codegen.panels.layout import PEAK_SHIFT, STEPS_BYTES, UNROLLED_COLS, Record
from tmac_py.values.instructions import Instruction
from tmac_py.values.isa import Isa
from tmac_py.values.panels import PANEL_COLS, PANEL_ROWS, KBlocking, PanelProduct


def _repeated(is_a_loop: bool, count: Expr) -> AbstractContextManager[Expr]:
    """Even for a loop of one iteration, LLVM would load all the totals first, and keep them on the stack."""
    return ir.repeat(count) if is_a_loop else nullcontext(ir.int64(0))


class MicrokernelLoopNest(ABC):
    """A `tmac_microkernel_fn`, and its loop over the k-blocks."""

    def __init__(self, what: PanelProduct) -> None:
        pointers = [Memory.argument(name) for name in ("panel", "records", "totals", "k_block_cols")]
        self._k_blocks = ir.int_argument("k_blocks")
        self.panel, self.records, self.totals, self._k_block_cols = map(Memory.at, pointers)
        self.kernel, self.record = what.microkernel, Record(what.instruction, what.k_blocking)

    @abstractmethod
    def add_k_block(self, in_panel: Expr, in_record: Expr, cols: Expr) -> None: ...

    def emit(self) -> None:
        k_blocking = self.record.k_blocking
        with _repeated(k_blocking is not KBlocking.WHOLE, self._k_blocks) as k_block:
            in_panel = ir.let(k_block * (STEPS_BYTES + k_blocking.cols * PANEL_ROWS))
            in_record = ir.let(k_block * (self.record.header_bytes + k_blocking.cols * self.record.tokens))
            self.add_k_block(in_panel, in_record, self._k_block_cols.load(8 * k_block, "int64"))

    def peak_of(self, start: Expr, slot: ir.Index) -> tuple[Expr, Expr]:
        """The offset of a token's peak in the record, and the offset of that peak's weights in the k-block."""
        at = start + self.record.peaks + slot * self.record.peak_bytes
        k_slice = ir.cast(self.records.load(at + self.record.peak_slice_bytes, "uint32"), "int64")
        # The mask keeps a stale offset in bounds: a thread that is out of memory leaves its records unwritten.
        return at, k_slice & ir.int64(self.record.k_blocking.cols * PANEL_ROWS - 1)


class VectorMicrokernel(MicrokernelLoopNest):
    """A *strip* is the rows whose sums are in registers together."""

    def __init__(self, isa: Isa, what: PanelProduct) -> None:
        super().__init__(what)
        self.ops = byte_primitives(what.instruction)(isa.at_full_width, value_bias(isa, 8))
        self.slice_cols = what.instruction.slice_cols
        self.vectors = range(0, self.kernel.rows * self.slice_cols, 4 * self.ops.lanes)
        self.strips, self.tile_bytes = (
            PANEL_ROWS // self.kernel.rows,
            self.kernel.tokens // self.record.tokens * self.record.bytes,
        )
        # Without dot products, the additions of a longer loop are reordered until they spill.
        has_dots = what.instruction not in (Instruction.VPMADDUBSW, Instruction.SMLAL)
        self.unrolled_cols = UNROLLED_COLS if has_dots else self.slice_cols * self.ops.slices_at_once

    def _initial_sums(self, start: Expr, weights: Expr) -> list[Expr]:
        ops = self.ops
        sums = [ops.initial_sum(self.records, start, 0)] * len(self.vectors)
        if self.record.k_blocking is not KBlocking.HALVES:
            return sums
        for slot in range(self.record.tokens):
            at, k_slice = self.peak_of(start, slot)
            high, own = (
                ops.q(self.records, at, 0),
                (self.panel.load(weights + k_slice + x, ops.bytes) for x in self.vectors),
            )
            sums = [ops.add_products(total, [(vector, high)]) for total, vector in zip(sums, own, strict=True)]
        return [total << ir.constant(PEAK_SHIFT, ops.ints) for total in sums]

    def _add_slices(self, sums: list[list[Register]], weights: Expr, q_at: list[Expr]) -> None:
        ops = self.ops
        for k_slices in in_batches(range(self.unrolled_cols // self.slice_cols), ops.slices_at_once):
            offsets = [weights + k_slice * self.slice_cols * PANEL_ROWS for k_slice in k_slices]
            loaded = [[self.panel.load(at + vector, ops.bytes) for at in offsets] for vector in self.vectors]
            for own, at in zip(sums, q_at, strict=True):
                q = [ops.q(self.records, at, k_slice) for k_slice in k_slices]
                for total, operands in zip(own, loaded, strict=True):
                    total.set(ops.add_products(total.get(), list(zip(operands, q, strict=True))))

    def _prefetch_next_tile(self, strip: Expr, col: Expr) -> None:
        """Prefetches the next tile of tokens, a little in each iteration."""
        each_col = -(-self.tile_bytes // (self.strips * PANEL_COLS))
        for line in range(0, each_col * self.unrolled_cols, CACHE_LINE):
            self.records.prefetch(self.tile_bytes + (strip * PANEL_COLS + col) * each_col + line)

    def _add_to_totals(self, sums: list[list[Register]], starts: list[Expr], in_panel: Expr, first_row: Expr) -> None:
        ops, record, rows = self.ops, self.record, range(0, self.kernel.rows, self.ops.lanes)
        row_steps = [self.panel.load(in_panel + 4 * (first_row + row), ops.floats) for row in rows]
        for (number, start), slot in product(enumerate(starts), range(record.tokens)):
            step = ir.splat(self.records.load(start + record.steps + 4 * slot, "float32"), ops.lanes)
            found = ops.rows_of(slot, [total.get() for total in sums[number]])
            first = ir.let(4 * ((number * record.tokens + slot) * PANEL_ROWS + first_row))
            before = [self.totals.load(first + 4 * row, ops.floats) for row in rows]  # an in-order core waits less
            for row, whole, row_step, total in zip(rows, found, row_steps, before, strict=True):
                self.totals.store(first + 4 * row, ir.fma(ops.as_floats(whole) * row_step, step, total))

    def add_k_block(self, in_panel: Expr, in_record: Expr, cols: Expr) -> None:
        """`cols` hides two constants from LLVM, which would unroll the strips and keep the totals on the stack."""
        record, starts = self.record, [in_record + at for at in range(0, self.tile_bytes, self.record.bytes)]
        with _repeated(self.strips > 1, ir.minimum(cols, ir.int64(self.strips))) as strip:
            first_row = ir.let(strip * self.kernel.rows + (cols >> 62))
            weights = ir.let(in_panel + STEPS_BYTES + first_row * self.slice_cols)
            sums = [list(map(Register, self._initial_sums(start, weights))) for start in starts]
            with ir.repeat(cols // self.unrolled_cols) as piece:
                col = ir.let(piece * self.unrolled_cols)
                self._prefetch_next_tile(strip, in_record // record.tokens + col)
                q_at = [start + record.header_bytes + col * record.tokens for start in starts]
                self._add_slices(sums, ir.let(weights + col * PANEL_ROWS), q_at)
            self._add_to_totals(sums, starts, in_panel, first_row)
