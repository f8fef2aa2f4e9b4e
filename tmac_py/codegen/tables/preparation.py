"""Builds one token's lookup tables.

for block:
    step = max(sum(abs(x[quad])) for quad in block) / 127
    for quad in block, for index in range(16):
        table[quad][index] = round(sum((+1 if index >> j & 1 else -1) * x[quad][j] for j in range(4)) / step)

A 16-bit entry is two bytes in tables of their own, so that the same byte lookups serve: that int8, and the
residual of its rounding, in 1 / FINE_STEPS of a step.

For a tensor's own levels, entries have 128 added. Where two are added in a byte, each has 64, and the step bounds
their sum.
"""

from functools import reduce
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.activations import SMALLEST_AMAX, arguments, magnitude_bits, token_scale_of
from tmac_py.codegen.family import FINE_STEPS
from tmac_py.codegen.ir import Expr, Register
from tmac_py.codegen.tables.layout import TableLayout, adds_in_bytes
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Preparation


def _largest_entry(block: Expr, cols: int, quads: int) -> Expr:
    """max(sum(abs(x[quad])) for quad in block), because some index gives all four the same sign.

    With two `quads`, it is the largest sum of two neighbouring quads' entries.
    """
    sums = ir.let(ir.view(magnitude_bits(block), f"float32x{cols}"))
    for lanes in (cols, cols // 2, cols // 4)[: 1 + quads]:
        sums = ir.let(ir.shuffle([sums], range(0, lanes, 2)) + ir.shuffle([sums], range(1, lanes, 2)))
    return ir.view(ir.reduce_lanes(ir.let(ir.view(sums, f"uint32x{cols // 4 // quads}")), ir.maximum), "float32")


def _half_tables(quads: Expr) -> list[Expr]:
    """Entries 0 to 7 of four tables. The two vectors differ only in the sign of x[2].

    for half in (0, 1), for quad in range(4), for low in range(4):
        halves[half][4 * quad + low] = table[quad][4 * half + low]
    """
    x0, x1, x2, x3 = (ir.let(ir.shuffle([quads], [lane // 4 * 4 + j for lane in range(16)])) for j in range(4))
    shared = ir.fma(x0, ir.pattern([-1, 1], "float32x16"), ir.fma(x1, ir.pattern([-1, -1, 1, 1], "float32x16"), -x3))
    shared = ir.let(shared)
    return [ir.let(shared - x2), ir.let(shared + x2)]


def _residuals(entries: Expr) -> Expr:
    """(entries - round(entries)) * FINE_STEPS"""
    nearest = ir.intrinsic("float32x16", "roundeven", entries)
    return ir.let((entries - nearest) * ir.constant(FINE_STEPS, "float32x16"))


def _four_tables(halves: list[Expr], bias: int) -> Expr:
    """64 bytes. Entry 15 - i has every sign flipped, so half of them are negated copies.

    for quad in range(4), for i in range(8):
        out[16 * quad + i] = round(halves[i // 4][4 * quad + i % 4])
        out[16 * quad + 15 - i] = -out[16 * quad + i]
    """
    rounder = ir.constant(ir.ROUNDER, "float32x16")
    rounded = ir.shuffle([ir.view(entries + rounder, "int32x16") for entries in halves], range(32))
    half = ir.let(ir.cast(rounded, "int8x32"))  # [entry // 4, quad, entry % 4]
    lower = [[entry // 4 * 16 + 4 * quad + entry % 4 for entry in range(8)] for quad in range(4)]
    order = [lane for lanes in lower for lane in (*lanes, *(32 + lane for lane in reversed(lanes)))]
    tables = ir.shuffle([half, ir.constant(0, "int8x32") - half], order)
    return tables - ir.constant(-bias, "int8x64") if bias else tables


def emit_tables(isa: Isa, preparation: Preparation) -> None:
    """A `tmac_prepare_fn` for one token."""
    x, _, out, groups = arguments()
    group_cols, quads = preparation.group_cols, 1 + adds_in_bytes(isa, preparation)
    top, bias = 128 - quads, 128 // quads * preparation.for_own_levels  # each entry may be rounded up
    layout, whole_sum = TableLayout(preparation, groups, ir.let), Register(ir.constant(0, "float32"))
    scale, inverse_scale = token_scale_of(x, groups * group_cols)
    cols = layout.block_cols
    with ir.repeat(groups) as group:
        sums = []
        for block in range(layout.blocks):
            start = ir.let(layout.tables(group) + 4 * cols * block)
            values = ir.let(x.load(start, f"float32x{cols}") * ir.splat(inverse_scale, cols))
            amax = ir.let(ir.maximum(_largest_entry(values, cols, quads), ir.constant(SMALLEST_AMAX, "float32")))
            out.store(layout.half_step(group, block), amax / ir.constant(2 * top, "float32"))
            sums.append(ir.reduce_lanes(values, add))
            # A quad's four floats take the 16 bytes that its table then replaces.
            out.store(start, values * ir.splat(ir.let(ir.constant(top, "float32") / amax), cols))
        out.store(layout.sum(group), group_sum := ir.let(reduce(add, sums)))
        whole_sum.set(whole_sum.get() + group_sum)
    out.store(layout.token_scale, scale)
    out.store(layout.whole_sum, whole_sum.get())
    # A loop of its own, so that no table waits for its block's division.
    with ir.repeat(groups * (group_cols // 16)) as part:
        halves = _half_tables(out.load(part * 64, "float32x16"))
        out.store(part * 64, _four_tables(halves, bias))
        if preparation.table_bits == 16:
            out.store(layout.byte_stride + part * 64, _four_tables(list(map(_residuals, halves)), bias))
