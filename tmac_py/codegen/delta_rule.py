"""One token of a gated delta net, for some rows of a head's state.

for row:
    kept = decay * before[row]
    delta = beta * (v[row] - kept @ k)
    after[row] = kept + delta * k
    out[row] = scale * after[row] @ q

Both dot products use the old row, so that the state is read twice and written once.
"""

from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory, Register, StackArray
from tmac_py.codegen.reductions import lane_sums
from tmac_py.values.float_kernels import DELTA_ROWS
from tmac_py.values.isa import Isa

_AT_ONCE = 4  # rows


def emit_delta_rule(isa: Isa) -> None:
    """A `tmac_delta_rule_fn`. All dots come before any update, so that no loop waits for a sum across lanes."""
    pointers, size = (
        [Memory.argument(name) for name in ("before", "after", "q", "k", "v", "out")],
        ir.int_argument("size"),
    )
    decay, beta, scale = map(ir.float_argument, ("decay", "beta", "scale"))
    before, after, q, k, v, out = map(Memory.at, pointers)
    lanes = isa.vector_bytes // 4
    floats, parts = f"float32x{lanes}", ir.let(size // lanes)

    def starts_of(row_tile: Expr) -> list[Expr]:
        return [ir.let(4 * size * (row_tile * _AT_ONCE + row)) for row in range(_AT_ONCE)]

    overlap, deltas = Register(ir.constant(0, floats)), StackArray(DELTA_ROWS, "float32")
    with ir.repeat(parts) as part:
        overlap.set(ir.fma(k.load(4 * lanes * part, floats), q.load(4 * lanes * part, floats), overlap.get()))
    k_dot_q = ir.splat(ir.reduce_lanes(ir.let(overlap.get()), add), _AT_ONCE)
    with ir.repeat(DELTA_ROWS // _AT_ONCE) as row_tile:
        starts = starts_of(row_tile)
        dots = [[Register(ir.constant(0, floats)) for _ in starts] for _ in (k, q)]
        with ir.repeat(parts) as part:
            old = [before.load(start + 4 * lanes * part, floats) for start in starts]
            for vector, totals in zip((k, q), dots, strict=True):
                operand = vector.load(4 * lanes * part, floats)
                for total, own in zip(totals, old, strict=True):
                    total.set(ir.fma(own, operand, total.get()))
        sums = lane_sums([ir.let(total.get()) for totals in dots for total in totals])
        with_k, with_q = (ir.shuffle(sums, range(x, x + _AT_ONCE)) * ir.splat(decay, _AT_ONCE) for x in (0, _AT_ONCE))
        delta = ir.let((v.load(4 * _AT_ONCE * row_tile, f"float32x{_AT_ONCE}") - with_k) * ir.splat(beta, _AT_ONCE))
        out.store(4 * _AT_ONCE * row_tile, ir.fma(delta, k_dot_q, with_q) * ir.splat(scale, _AT_ONCE))
        deltas.store_vector(row_tile * _AT_ONCE, delta)
    with ir.repeat(parts) as part:
        keys = k.load(4 * lanes * part, floats)
        for row in range(DELTA_ROWS):
            kept = before.load(start := 4 * (size * row + lanes * part), floats) * ir.splat(decay, lanes)
            after.store(start, ir.fma(ir.splat(ir.let(deltas[row]), lanes), keys, kept))
