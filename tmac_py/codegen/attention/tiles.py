"""Attention in prefill. Each lane is a query, so nothing is summed across lanes and the KV cache is not transposed."""

from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.elementwise import exp
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.values.attention import TileKernel, TileStage
from tmac_py.values.isa import Isa

_ROWS = 4  # rows of results that are summed in registers together


def _emit_product(kernel: TileKernel, lanes: int) -> None:
    """score: scores[position] = sum(rows[position, col] * vectors[col] for col)
    mix:      vectors[col] = fades * vectors[col] + sum(rows[position, col] * scores[position] for position)
    """
    pointers = [Memory.argument(name) for name in ("rows", "scores", "vectors", "fades")]
    count, head_size = map(ir.int_argument, ("count", "head_size"))
    rows, scores, vectors, fades = map(Memory.at, pointers)
    floats, is_mix = f"float32x{lanes}", kernel.stage is TileStage.MIX
    results, operands = (vectors, scores) if is_mix else (scores, vectors)
    (height, result_stride), (depth, term_stride) = [(count, head_size), (head_size, 1)][:: -1 if is_mix else 1]
    parts = range(kernel.vectors)
    with ir.repeat(kernel.queries // (kernel.vectors * lanes)) as strip, ir.repeat(height // _ROWS) as row_tile:

        def at(row: Expr, part: int) -> Expr:
            return 4 * (row * kernel.queries + (strip * kernel.vectors + part) * lanes)

        def initial_sum(row: Expr, part: int) -> Expr:
            if not is_mix:
                return ir.constant(0, floats)
            return results.load(at(row, part), floats) * fades.load(at(0, part), floats)

        own = [ir.let(row_tile * _ROWS + row) for row in range(_ROWS)]
        sums = [[Register(initial_sum(row, part)) for part in parts] for row in own]
        with ir.repeat(depth // 2) as pair:
            for term in (2 * pair, 2 * pair + 1):
                loaded = [operands.load(at(term, part), floats) for part in parts]
                for row, totals in zip(own, sums, strict=True):
                    number = ir.splat(rows.load(4 * (row * result_stride + term * term_stride), "float32"), lanes)
                    for total, operand in zip(totals, loaded, strict=True):
                        total.set(ir.fma(operand, number, total.get()))
        for index, part in product(range(_ROWS), parts):
            results.store(at(own[index], part), sums[index][part].get())


def _emit_softmax(kernel: TileKernel, lanes: int) -> None:
    """For each query:

    new_peak = max(peak, *(scale * scores))
    scores = exp(scale * scores - new_peak)
    fade = exp(peak - new_peak)
    peak, total = new_peak, fade * total + sum(scores)
    """
    pointers = [Memory.argument(name) for name in ("scores", "peaks", "totals", "fades")]
    count, scale = ir.int_argument("count"), ir.float_argument("scale")
    scores, peaks, totals, fades = map(Memory.at, pointers)
    at_once = min(2 * lanes, kernel.queries)
    floats, scales = f"float32x{at_once}", ir.splat(scale, at_once)
    with ir.repeat(kernel.queries // at_once) as part:
        first = ir.let(4 * at_once * part)
        old_peak = peaks.load(first, floats)
        highest, total = Register(old_peak), Register(ir.constant(0, floats))
        with ir.repeat(count) as position:
            at = ir.let(first + 4 * kernel.queries * position)
            scores.store(at, logits := ir.let(scores.load(at, floats) * scales))
            highest.set(ir.maximum(highest.get(), logits))
        peak = ir.let(highest.get())
        with ir.repeat(count) as position:
            at = ir.let(first + 4 * kernel.queries * position)
            scores.store(at, weights := exp(scores.load(at, floats) - peak))
            total.set(total.get() + weights)
        fades.store(first, fade := exp(old_peak - peak))
        peaks.store(first, peak)
        totals.store(first, ir.fma(totals.load(first, floats), fade, total.get()))


def emit_tile_stage(isa: Isa, kernel: TileKernel) -> None:
    (_emit_softmax if kernel.stage is TileStage.WEIGH else _emit_product)(kernel, isa.vector_bytes // 4)
