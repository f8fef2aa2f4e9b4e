"""vectors[query] = fade[query] * vectors[query] + scores[query] @ values. Each value is read once for all queries."""

from collections.abc import Callable
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.attention.cache_rows import STRIP_COLS, Rows
from tmac_py.codegen.attention.softmax import FADE, SCORE_BYTES, STATE_BYTES
from tmac_py.codegen.ir import Expr, Register, StackArray
from tmac_py.values.attention import BLOCK_POSITIONS, AttentionKernel, CacheType
from tmac_py.values.isa import Isa

_TURN_POSITIONS = 4
_MAX_STRIPS = 4  # the smallest usual head

_Weights = Callable[[int, int, Expr, int], Expr]
"""The factor of a query and a block of columns, in a turn, for one of its positions."""


def _plain_weights(rows: Rows) -> _Weights:
    def weight(query: int, block: int, turn: Expr, within: int) -> Expr:
        start = query * SCORE_BYTES + 4 * _TURN_POSITIONS * turn
        if not rows.in_halves:
            return ir.splat(rows.scores.load(start + 4 * within, "float32"), rows.lanes)
        halves = ir.cast(rows.scores.load(start, f"float32x{_TURN_POSITIONS}"), f"float16x{_TURN_POSITIONS}")
        return ir.pick([halves], [within] * 8)

    return weight


def _scaled_weights(rows: Rows, start: Expr, blocks: int) -> _Weights:
    """Q8_0's scales go into the weights, a vector of positions at a time, and so never meet the codes."""
    scaled = StackArray(blocks * len(rows.queries) * BLOCK_POSITIONS, "float32")

    def index_of(query: int, block: int, position: Expr) -> Expr:
        return (block * len(rows.queries) + query) * BLOCK_POSITIONS + position

    lanes = rows.lanes
    with ir.repeat(rows.count // lanes) as turn:
        offsets = [ir.let(rows.offset(turn * lanes + lane) + start) for lane in range(lanes)]
        for block in range(blocks):
            scales = rows.scales([offset + block * rows.cache.block_bytes for offset in offsets])
            for query in rows.queries:
                weights = rows.scores.load(query * SCORE_BYTES + 4 * lanes * turn, rows.floats)
                scaled.store_vector(index_of(query, block, turn * lanes), weights * scales)
    return lambda query, block, turn, within: ir.splat(
        ir.let(scaled[index_of(query, block, turn * _TURN_POSITIONS + within)]), rows.lanes
    )


def _mix_strips(rows: Rows, first_block: Expr, strips: range, weights: _Weights) -> None:
    """The strips are counted from that block."""
    start, first_col = ir.let(first_block * rows.cache.block_bytes), ir.let(first_block * rows.cache.block_cols)
    places = {
        (query, strip, part): query * rows.stride + 4 * (first_col + strip * STRIP_COLS + part * rows.lanes)
        for query, strip, part in product(rows.queries, strips, rows.parts)
    }
    stated = (rows.states.load(query * STATE_BYTES + FADE, "float32") for query in rows.queries)
    fades = [ir.splat(ir.let(ir.select(rows.fades > 0, x, ir.constant(1, "float32"))), rows.lanes) for x in stated]
    sums = {place: Register(rows.vectors.load(at, rows.floats) * fades[place[0]]) for place, at in places.items()}
    strip_bytes = rows.cache.block_bytes // rows.strips
    fetched, turn_bytes = (
        ir.let((start + strips[0] * strip_bytes) * rows.count),
        _TURN_POSITIONS * len(strips) * strip_bytes,
    )
    with ir.repeat(rows.count // _TURN_POSITIONS) as turn:
        rows.prefetch(ir.let(fetched + turn * turn_bytes), turn_bytes)
        for within in range(_TURN_POSITIONS):
            offset = ir.let(rows.offset(turn * _TURN_POSITIONS + within) + start)
            for strip in strips:
                values = rows.strip(offset, strip)
                for query in rows.queries:
                    weight = weights(query, strip // rows.strips, turn, within)
                    for part, value in enumerate(values):
                        total = sums[query, strip, part]
                        total.set(rows.add_product(total.get(), value, weight, part))
    for place, at in places.items():
        rows.vectors.store(at, sums[place].get())


def _mix_head(rows: Rows, sums: int) -> None:
    """As many columns at a time as the registers allow, and then fewer for what is left of the head."""
    at_once = min(max(sums // len(rows.parts), 1), _MAX_STRIPS)
    widest = blocks = max(at_once // rows.strips, 1)
    while blocks:
        done = ir.int64(0) if blocks == widest else ir.let(rows.blocks // (2 * blocks) * (2 * blocks))
        with ir.loop((rows.blocks - done) // blocks) as index:
            first, strips = ir.let(done + index * blocks), blocks * rows.strips
            if rows.cache is CacheType.Q8_0:
                weights = _scaled_weights(rows, ir.let(first * rows.cache.block_bytes), blocks)
            else:
                weights = _plain_weights(rows)
            for strip in range(0, strips, at_once):
                _mix_strips(rows, first, range(strip, min(strip + at_once, strips)), weights)
        blocks //= 2


def emit_mix(isa: Isa, kernel: AttentionKernel) -> None:
    rows = Rows(isa, kernel)
    with rows.each_head():
        _mix_head(rows, kernel.sums)
