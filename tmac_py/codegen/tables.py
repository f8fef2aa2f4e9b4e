"""The table build: table[quad, index] = round(sum_j sign(index, j) * x[4 * quad + j] / step)."""

from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory, Register

_EXPONENT_SHIFT = 23
_INFINITY_BITS, _NAN_BITS = 0x7F800000, 0x7FC00000
_ROUNDER = 1.5 * 2**23  # adding it rounds half to even, and leaves the integer in the low bits
_SMALLEST_PEAK = 2.0**-100  # of a block, in the token's unit: keeps 127 / peak finite


def footer_offset(blocks: ir.Index, block_cols: int) -> ir.Index:
    """After the tables come each block's half step and sum, and then the token's unit, as float32."""
    return blocks * (4 * block_cols)


def _magnitude_bits(values: Expr, lanes: int) -> Expr:
    """Ordered like the magnitudes, with NaN above infinity."""
    return ir.view(values, f"uint32x{lanes}") & ir.constant(0x7FFFFFFF, f"uint32x{lanes}")


def _token_unit(x: Memory, blocks: Expr, block_cols: int) -> tuple[Expr, Expr]:
    """A power of two near max|x|, and its inverse. In this unit nothing overflows; NaN or infinity make it NaN."""
    peak = Register(ir.constant(0, "uint32x32"))
    with ir.loop(0, blocks * (block_cols // 32)) as part:
        peak.set(ir.maximum(peak.get(), _magnitude_bits(x.load(part * 128, "float32x32"), 32)))
    bits = ir.fold(ir.let(peak.get()), ir.maximum)
    shift, one, top = (ir.constant(value, "uint32") for value in (_EXPONENT_SHIFT, 1, 253))
    exponent = ir.let(ir.minimum(ir.maximum(bits >> shift, one), top))
    unit = ir.select(bits < ir.constant(_INFINITY_BITS, "uint32"), exponent << shift, ir.constant(_NAN_BITS, "uint32"))
    return ir.view(unit, "float32"), ir.let(ir.view((top + one - exponent) << shift, "float32"))


def _largest_entry(block: Expr, cols: int) -> Expr:
    """The largest entry of a quad's table is the sum of its four magnitudes."""
    sums = ir.let(ir.view(_magnitude_bits(block, cols), f"float32x{cols}"))
    for lanes in (cols, cols // 2):
        sums = ir.let(ir.pick([sums], range(0, lanes, 2)) + ir.pick([sums], range(1, lanes, 2)))
    return ir.view(ir.fold(ir.let(ir.view(sums, f"uint32x{cols // 4}")), ir.maximum), "float32")


def _four_tables(quads: Expr) -> Expr:
    """Only entries 0 to 7 are summed, four to a vector lane group: entry 15 - i has every sign flipped."""
    x0, x1, x2, x3 = (ir.let(ir.pick([quads], [lane // 4 * 4 + j for lane in range(16)])) for j in range(4))
    shared = ir.fma(x0, ir.pattern([-1, 1], "float32x16"), ir.fma(x1, ir.pattern([-1, -1, 1, 1], "float32x16"), -x3))
    shared, rounder = ir.let(shared), ir.constant(_ROUNDER, "float32x16")
    rounded = ir.pick([ir.view(entries + rounder, "int32x16") for entries in (shared - x2, shared + x2)], range(32))
    half = ir.let(ir.cast(rounded, "int8x32"))  # [entry // 4, quad, entry % 4]
    lower = [[entry // 4 * 16 + 4 * quad + entry % 4 for entry in range(8)] for quad in range(4)]
    order = [lane for lanes in lower for lane in (*lanes, *(32 + lane for lane in reversed(lanes)))]
    return ir.pick([half, ir.constant(0, "int8x32") - half], order)


def emit_tables(block_cols: int) -> None:
    """The body of a `tmac_tables_fn`."""
    pointers = [Memory.argument(name) for name in ("x", "tables")]
    blocks, first, last = (ir.int_argument(name) for name in ("blocks", "first", "last"))
    x, tables = map(Memory.at, pointers)
    footer = ir.let(footer_offset(blocks, block_cols))
    unit, inverse_unit = _token_unit(x, blocks, block_cols)
    # Threads share a token by ranges of blocks; the one with block 0 writes the unit.
    with ir.loop(first, 1):
        tables.store(footer + blocks * 8, unit)
    with ir.loop(first, last) as block:
        start = ir.let(block * (4 * block_cols))
        values = ir.let(x.load(start, f"float32x{block_cols}") * ir.splat(inverse_unit, block_cols))
        peak = ir.let(ir.maximum(_largest_entry(values, block_cols), ir.constant(_SMALLEST_PEAK, "float32")))
        tables.store(footer + block * 8, peak / ir.constant(2 * 127, "float32"))
        tables.store(footer + block * 8 + 4, ir.fold(values, add))
        # A quad's four floats take the 16 bytes that its table then replaces.
        tables.store(start, values * ir.splat(ir.let(ir.constant(127, "float32") / peak), block_cols))
    # A loop of its own, so that no table waits for its block's division.
    with ir.loop(first * (block_cols // 16), last * (block_cols // 16)) as part:
        tables.store(part * 64, _four_tables(tables.load(part * 64, "float32x16")))
