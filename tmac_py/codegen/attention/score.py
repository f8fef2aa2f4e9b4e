"""scores[query][position] = queries[query] @ keys[position]. Each key is read once for all the queries."""

from collections.abc import Sequence
from itertools import product
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.activations import RoundedBlock
from tmac_py.codegen.attention.cache_rows import Q8_0_CODES, STRIP_COLS, CacheRows, multiplies_float16
from tmac_py.codegen.attention.softmax import SCORE_BYTES
from tmac_py.codegen.byte_dots.layout import value_bias
from tmac_py.codegen.byte_dots.primitives import BytePrimitives, byte_primitives, in_batches
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.codegen.reductions import lane_sums
from tmac_py.values.attention import AttentionKernel, CacheType
from tmac_py.values.isa import Isa

_BLOCK_COLS = CacheType.Q8_0.block_cols
_INITIAL_SUM, _STEP, _ROUNDED_BYTES = 32, 48, 64  # offsets in a block of a rounded query, which begins with 32 int8


def _byte_dots(isa: Isa) -> BytePrimitives:
    return byte_primitives(isa.byte_dot)(isa, value_bias(isa, 8))


def emit_prepare(isa: Isa, kernel: AttentionKernel) -> None:
    """A `tmac_query_fn`. For Q8_0 keys it rounds each block to int8, as ggml does. Else it gives float32 or float16."""
    pointers, head_size = [Memory.argument(name) for name in ("query", "out")], ir.int_argument("head_size")
    query, out = map(Memory.at, pointers)
    if kernel.cache is CacheType.F16:
        element = "float16" if multiplies_float16(isa, kernel.cache) else "float32"
        with ir.repeat(head_size // STRIP_COLS) as strip:
            values = ir.cast(query.load(4 * STRIP_COLS * strip, f"float32x{STRIP_COLS}"), f"{element}x{STRIP_COLS}")
            out.store(ir.parse_dtype(element)[1] * STRIP_COLS * strip, values)
        return
    ops = _byte_dots(isa)
    with ir.repeat(head_size // _BLOCK_COLS) as block:
        rounded = RoundedBlock(query, 4 * _BLOCK_COLS * block, _BLOCK_COLS, ir.constant(1, "float32"))
        initial_sum = ir.view(ir.constant(ops.empty, "float32"), "int32") - ir.reduce_lanes(rounded.q, add) * ops.bias
        out.store(block * _ROUNDED_BYTES, ir.cast(rounded.q, f"int8x{_BLOCK_COLS}"))
        out.store(block * _ROUNDED_BYTES + _INITIAL_SUM, ir.splat(initial_sum, 4))
        # The step's maximum loses a NaN, and the sum does not.
        out.store(block * _ROUNDED_BYTES + _STEP, rounded.step + ir.reduce_lanes(ir.let(rounded.values * 0.0), add))


def _score_floats(rows: CacheRows, at_once: int) -> None:
    """The lanes are columns, and are added up at the end."""
    element = "float16" if rows.in_float16 else "float32"
    with ir.repeat(rows.count // at_once) as iteration:
        offsets = [rows.offset(iteration * at_once + position) for position in range(at_once)]
        sums = {place: Register(ir.constant(0, rows.floats)) for place in product(rows.queries, range(at_once))}
        with ir.repeat(rows.blocks) as strip:
            iteration_bytes = at_once * rows.cache.block_bytes
            rows.prefetch(ir.let((iteration * rows.blocks + strip) * iteration_bytes), iteration_bytes)
            keys = [rows.strip(offset + strip * rows.cache.block_bytes, 0) for offset in offsets]
            for query in rows.queries:
                start = query * rows.stride + strip * STRIP_COLS * ir.parse_dtype(element)[1]
                parts = rows.in_parts(rows.vectors.load(start, f"{element}x{STRIP_COLS}"))
                for part, (position, key) in product(rows.parts, enumerate(keys)):
                    total = sums[query, position]
                    total.set(rows.add_product(total.get(), key[part], parts[part], part))
        totals = lane_sums([ir.let(register.get()) for register in sums.values()])
        for query in rows.queries:
            own = ir.shuffle(totals, range(query * at_once, (query + 1) * at_once))
            rows.scores.store(query * SCORE_BYTES + iteration * 4 * at_once, own)


def _transposed(rows: CacheRows, starts: list[Expr]) -> list[Expr]:
    """Transposes 16 bytes of each row into four vectors with a lane for each row. No shuffle crosses 128 bits."""
    lanes, pieces = range(rows.lanes), [rows.cache_bytes.load(start, "int32x4") for start in starts]

    def interleaved(two: Sequence[Expr], pattern: tuple[int, ...]) -> Expr:
        picked = (pattern[lane % 4] for lane in lanes)
        return ir.let(ir.shuffle(two, [x // 4 * len(lanes) + x % 4 + lane // 4 * 4 for lane, x in enumerate(picked)]))

    joined = [ir.let(ir.shuffle(pieces[first::4], lanes)) for first in range(4)]
    pairs = [[interleaved(two, pattern) for two in in_batches(joined, 2)] for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [interleaved(two, pattern) for two in pairs for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def _score_bytes(rows: CacheRows, ops: BytePrimitives) -> None:
    """The lanes are positions, so a query costs only its integer dots."""
    iteration_bytes = rows.lanes * rows.cache.block_bytes
    with ir.repeat(rows.count // rows.lanes) as iteration:
        totals = [Register(ir.constant(0, rows.floats)) for _ in rows.queries]
        with ir.repeat(rows.blocks) as block:
            rows.prefetch(ir.let((iteration * rows.blocks + block) * iteration_bytes), iteration_bytes)
            start = ir.let(block * rows.cache.block_bytes)
            starts = [ir.let(rows.offset(iteration * rows.lanes + lane) + start) for lane in range(rows.lanes)]
            rounded = [ir.let(query * rows.stride + block * _ROUNDED_BYTES) for query in rows.queries]
            sums = [ops.initial_sum(rows.vectors, own + _INITIAL_SUM, 0) for own in rounded]
            for half in (0, 1):
                words = _transposed(rows, [x + Q8_0_CODES + 16 * half for x in starts])
                codes = [ir.let(ir.view(x, ops.bytes) ^ ir.constant(-ops.bias, ops.bytes)) for x in words]
                for query, k_slices in product(rows.queries, in_batches(range(4), ops.slices_at_once)):
                    pairs = [(codes[i], ops.q(rows.vectors, rounded[query], 4 * half + i)) for i in k_slices]
                    sums[query] = ir.let(ops.add_products(sums[query], pairs))
            scales = rows.scales(starts)
            for total, own, found in zip(totals, rounded, sums, strict=True):
                total.set(ir.fma(ops.as_floats(found), scales * ops.number(rows.vectors, own + _STEP), total.get()))
        for query, total in enumerate(totals):
            rows.scores.store(query * SCORE_BYTES + iteration * 4 * rows.lanes, total.get())


def emit_score(isa: Isa, kernel: AttentionKernel) -> None:
    rows = CacheRows(isa, kernel)
    with rows.each_head():
        if rows.cache is CacheType.Q8_0:
            _score_bytes(rows, _byte_dots(isa))
        else:
            _score_floats(rows, kernel.sums)
