"""The two products with the cache. Each row is read, and made floats, once for all the heads that share it."""

from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.attention.softmax import FADE, SCORE_BYTES, STATE_BYTES
from tmac_py.codegen.floats import lane_sums
from tmac_py.codegen.frame import CACHE_LINE
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.values.attention import AttentionKernel, CacheType
from tmac_py.values.isa import Isa

_STRIP_COLS = 16


class _Rows:
    """The arguments of a `tmac_rows_fn`, and the reading of its rows."""

    def __init__(self, isa: Isa, kernel: AttentionKernel) -> None:
        pointers = [Memory.argument(name) for name in ("rows", "offsets", "ahead", "scores", "vectors", "states")]
        self.count, self.head_size, self.stride = map(ir.int_argument, ("count", "head_size", "vector_stride"))
        self._rows, self._offsets, self._ahead, self.scores, self.vectors, self.states = map(Memory.at, pointers)
        assert kernel.cache
        self.cache, self.heads = kernel.cache, range(kernel.heads)
        self.lanes = isa.vector_bytes // 4
        self.floats, self.parts = f"float32x{self.lanes}", range(_STRIP_COLS // self.lanes)
        self.blocks, self.strips = ir.let(self.head_size // self.cache.block_cols), self.cache.block_cols // _STRIP_COLS

    def offset(self, position: ir.Index) -> Expr:
        return self._offsets.load(8 * position, "int64")

    def strip(self, offset: Expr, block: Expr, strip: int) -> list[Expr]:
        """16 columns of a row, as vectors. A block of Q8_0 is a float16 scale and 32 int8."""
        start, floats = offset + block * self.cache.block_bytes, f"float32x{_STRIP_COLS}"
        if self.cache is CacheType.F16:
            values = ir.cast(self._rows.load(start, f"float16x{_STRIP_COLS}"), floats)
        else:
            scale = ir.cast(ir.splat(self._rows.load(start, "float16"), self.lanes), self.floats)
            codes = self._rows.load(start + 2 + strip * _STRIP_COLS, f"int8x{_STRIP_COLS}")
            values = ir.cast(codes, floats) * ir.pick([ir.let(scale)], [0] * _STRIP_COLS)
        values = ir.let(values)
        return [ir.let(ir.pick([values], range(part * self.lanes, (part + 1) * self.lanes))) for part in self.parts]

    def vector_at(self, head: int, block: Expr, strip: int, part: int) -> Expr:
        return head * self.stride + 4 * (block * self.cache.block_cols + strip * _STRIP_COLS + part * self.lanes)

    def prefetch(self, turn: Expr, turn_bytes: int) -> None:
        """A head's rows lie far apart, so each turn fetches as much as it reads from the next block, in order."""
        for line in range(0, turn_bytes, CACHE_LINE):
            self._ahead.prefetch(turn * turn_bytes + line)


def emit_score(isa: Isa, kernel: AttentionKernel) -> None:
    """scores[head][position] = vectors[head] @ rows[position]"""
    rows, at_once = _Rows(isa, kernel), kernel.positions
    with ir.repeat(rows.count // at_once) as tile:
        offsets = [rows.offset(tile * at_once + position) for position in range(at_once)]
        sums = {place: Register(ir.constant(0, rows.floats)) for place in product(rows.heads, range(at_once))}
        with ir.repeat(rows.blocks) as block:
            rows.prefetch(tile * rows.blocks + block, at_once * rows.cache.block_bytes)
            for strip in range(rows.strips):
                keys = [rows.strip(offset, block, strip) for offset in offsets]
                for part, head in product(rows.parts, rows.heads):
                    query = rows.vectors.load(rows.vector_at(head, block, strip, part), rows.floats)
                    for position, key in enumerate(keys):
                        sums[head, position].set(ir.fma(key[part], query, sums[head, position].get()))
        totals = lane_sums([ir.let(register.get()) for register in sums.values()])
        for head in rows.heads:
            own = ir.pick(totals, range(head * at_once, (head + 1) * at_once))
            rows.scores.store(head * SCORE_BYTES + tile * 4 * at_once, own)


def emit_mix(isa: Isa, kernel: AttentionKernel) -> None:
    """vectors[head] = fade[head] * vectors[head] + scores[head] @ rows"""
    rows = _Rows(isa, kernel)
    turns = ir.let(rows.count // kernel.positions)
    with ir.repeat(rows.blocks) as block:
        for strip in range(rows.strips):
            places = {
                place: rows.vector_at(place[0], block, strip, place[1]) for place in product(rows.heads, rows.parts)
            }
            fades = [
                ir.splat(rows.states.load(head * STATE_BYTES + FADE, "float32"), rows.lanes) for head in rows.heads
            ]
            sums = {
                place: Register(rows.vectors.load(at, rows.floats) * fades[place[0]]) for place, at in places.items()
            }
            with ir.repeat(turns) as turn:
                turn_bytes = kernel.positions * rows.cache.block_bytes // rows.strips
                rows.prefetch((block * rows.strips + strip) * turns + turn, turn_bytes)
                for position in (turn * kernel.positions + within for within in range(kernel.positions)):
                    values = rows.strip(rows.offset(position), block, strip)
                    for head in rows.heads:
                        weight = ir.splat(rows.scores.load(head * SCORE_BYTES + 4 * position, "float32"), rows.lanes)
                        for part, value in enumerate(values):
                            sums[head, part].set(ir.fma(value, weight, sums[head, part].get()))
            for place, at in places.items():
                rows.vectors.store(at, sums[place].get())


def emit_widen(isa: Isa, kernel: AttentionKernel) -> None:
    """vectors[position] = rows[position]"""
    rows = _Rows(isa, kernel)
    with ir.repeat(rows.count) as position:
        offset = rows.offset(position)
        with ir.repeat(rows.blocks) as block:
            for strip in range(rows.strips):
                for part, value in enumerate(rows.strip(offset, block, strip)):
                    rows.vectors.store(rows.vector_at(position, block, strip, part), value)
