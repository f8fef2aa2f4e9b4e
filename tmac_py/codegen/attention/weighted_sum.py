"""vectors[query] = fade[query] * vectors[query] + scores[query] @ values. Each value is read once for all queries."""

from collections.abc import Callable
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.attention.cache_rows import STRIP_COLS, CacheRows
from tmac_py.codegen.attention.softmax import FADE, SCORE_BYTES, STATE_BYTES
from tmac_py.codegen.ir import Expr, Register, StackArray
from tmac_py.values.attention import BLOCK_POSITIONS, AttentionKernel, CacheType
from tmac_py.values.isa import Isa

_UNROLL = 4
_MAX_STRIPS = 4  # the smallest usual head

_Weights = Callable[[int, int, Expr, int], Expr]
"""Gives the attention weight for a query, a block of columns, an iteration and a position within that iteration."""


def _plain_weights(rows: CacheRows) -> _Weights:
    def weight(query: int, block: int, iteration: Expr, within: int) -> Expr:
        start = query * SCORE_BYTES + 4 * _UNROLL * iteration
        if not rows.in_float16:
            return ir.splat(rows.scores.load(start + 4 * within, "float32"), rows.lanes)
        halves = ir.cast(rows.scores.load(start, f"float32x{_UNROLL}"), f"float16x{_UNROLL}")
        return ir.shuffle([halves], [within] * 8)

    return weight


def _scaled_weights(rows: CacheRows, start: Expr, blocks: int) -> _Weights:
    """Multiplies Q8_0's scales into the attention weights, a vector of positions at a time, and not into the codes."""
    scaled = StackArray(blocks * len(rows.queries) * BLOCK_POSITIONS, "float32")

    def index_of(query: int, block: int, position: Expr) -> Expr:
        return (block * len(rows.queries) + query) * BLOCK_POSITIONS + position

    lanes = rows.lanes
    with ir.repeat(rows.count // lanes) as iteration:
        offsets = [ir.let(rows.offset(iteration * lanes + lane) + start) for lane in range(lanes)]
        for block in range(blocks):
            scales = rows.scales([offset + block * rows.cache.block_bytes for offset in offsets])
            for query in rows.queries:
                weights = rows.scores.load(query * SCORE_BYTES + 4 * lanes * iteration, rows.floats)
                scaled.store_vector(index_of(query, block, iteration * lanes), weights * scales)
    return lambda query, block, iteration, within: ir.splat(
        ir.let(scaled[index_of(query, block, iteration * _UNROLL + within)]), rows.lanes
    )


def _sum_strips(rows: CacheRows, first_block: Expr, strips: range, weights: _Weights) -> None:
    """`strips` are counted from `first_block`."""
    start, first_col = ir.let(first_block * rows.cache.block_bytes), ir.let(first_block * rows.cache.block_cols)
    places = {
        (query, strip, part): query * rows.stride + 4 * (first_col + strip * STRIP_COLS + part * rows.lanes)
        for query, strip, part in product(rows.queries, strips, rows.parts)
    }
    stored = (rows.states.load(query * STATE_BYTES + FADE, "float32") for query in rows.queries)
    fades = [ir.splat(ir.let(ir.select(rows.fades > 0, x, ir.constant(1, "float32"))), rows.lanes) for x in stored]
    sums = {place: Register(rows.vectors.load(at, rows.floats) * fades[place[0]]) for place, at in places.items()}
    strip_bytes = rows.cache.block_bytes // rows.strips
    fetched, iteration_bytes = (
        ir.let((start + strips[0] * strip_bytes) * rows.count),
        _UNROLL * len(strips) * strip_bytes,
    )
    with ir.repeat(rows.count // _UNROLL) as iteration:
        rows.prefetch(ir.let(fetched + iteration * iteration_bytes), iteration_bytes)
        for within in range(_UNROLL):
            offset = ir.let(rows.offset(iteration * _UNROLL + within) + start)
            for strip in strips:
                values = rows.strip(offset, strip)
                for query in rows.queries:
                    weight = weights(query, strip // rows.strips, iteration, within)
                    for part, value in enumerate(values):
                        total = sums[query, strip, part]
                        total.set(rows.add_product(total.get(), value, weight, part))
    for place, at in places.items():
        rows.vectors.store(at, sums[place].get())


def _sum_head(rows: CacheRows, sums: int) -> None:
    """Sums as many columns at a time as the registers allow, and then fewer for the rest of the head."""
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
                _sum_strips(rows, first, range(strip, min(strip + at_once, strips)), weights)
        blocks //= 2


def emit_weighted_sum(isa: Isa, kernel: AttentionKernel) -> None:
    rows = CacheRows(isa, kernel)
    with rows.each_head():
        _sum_head(rows, kernel.sums)
