"""One token times four rows of a stock type. The token is rounded as for ggml's own kernel, and F16 takes it as floats.

The rows come from four distant places and are prefetched, which ggml's loop over a single row cannot do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.floats import FLOAT_LANES, lane_sums
from tmac_py.codegen.frame import CACHE_LINE
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.values.in_place import ROWS_AT_ONCE, InPlaceKernel
from tmac_py.values.isa import Isa

_PREFETCH_BYTES = 512
_BYTES, _SHORTS, _INTS, _FLOATS = "int8x32", "int16x16", "int32x8", "float32x8"
_Q8_K_CODES, _Q8_K_SUMS = 4, 260  # after a float32 step: 256 int8, and an int16 sum of each 16


@dataclass(frozen=True, slots=True)
class _Block:
    memory: Memory
    start: Expr

    def load(self, offset: int, dtype: str) -> Expr:
        return self.memory.load(self.start + offset, dtype)

    def half(self, offset: int) -> Expr:
        return ir.cast(ir.splat(self.load(offset, "float16"), 8), _FLOATS)


def _field(vector: Expr, first_bit: int, bits: int, to_bit: int = 0) -> Expr:
    """Of each byte. x86 shifts nothing narrower than 16 bits, and the mask removes what crosses over."""
    shorts, distance = ir.view(vector, "uint16x16"), ir.constant(abs(first_bit - to_bit), "uint16x16")
    moved = shorts >> distance if first_bit > to_bit else shorts << distance
    return ir.view(moved, "uint8x32") & ir.constant((2**bits - 1) << to_bit, "uint8x32")


def _dots_of_two(a: Expr, b: Expr) -> Expr:
    return ir.intrinsic(_INTS, "x86.avx2.pmadd.wd", a, b)


def _dots_of_four(unsigned: Expr, signed: Expr, scales: Expr) -> Expr:
    return _dots_of_two(ir.intrinsic(_SHORTS, "x86.avx2.pmadd.ub.sw", ir.view(unsigned, _BYTES), signed), scales)


def _scaled_dots(codes: list[Expr], scales: Expr, x: _Block) -> Expr:
    """Vector i of the codes is scaled by lane i of each half of `scales`."""
    dots = (
        _dots_of_four(
            vector,
            x.load(_Q8_K_CODES + 32 * i, _BYTES),
            ir.view(_shuffle(scales, [2 * i, 2 * i + 1]), _SHORTS),
        )
        for i, vector in enumerate(codes)
    )
    return reduce(add, dots)


def _shuffle(vector: Expr, byte_pattern: list[int]) -> Expr:
    """Within each half. Left to itself, LLVM would spend two or three instructions."""
    return ir.intrinsic(_BYTES, "x86.avx2.pshuf.b", ir.view(vector, _BYTES), ir.pattern(byte_pattern, _BYTES))


def _widened(sixteen_bytes: Expr, order: list[int]) -> Expr:
    return ir.let(ir.cast(ir.pick([sixteen_bytes], order), _SHORTS))


def _add_q6_k(total: Expr, w: _Block, x: _Block) -> Expr:
    """W = d * s * (code - 32), with an s for each 16 columns."""
    codes = []
    for half in range(2):
        lows, highs = [w.load(64 * half + 32 * i, _BYTES) for i in range(2)], w.load(128 + 32 * half, _BYTES)
        codes += [_field(lows[i % 2], i // 2 * 4, 4) | _field(highs, 2 * i, 2, to_bit=4) for i in range(4)]
    scales = w.load(192, "int8x16")
    dots = _scaled_dots(codes, _widened(scales, [*range(0, 16, 2), *range(1, 16, 2)]), x)
    offsets = _dots_of_two(ir.cast(scales, _SHORTS), x.load(_Q8_K_SUMS, _SHORTS)) * ir.constant(32, _INTS)
    return ir.fma(ir.cast(dots - offsets, _FLOATS), w.half(208) * ir.splat(x.load(0, "float32"), 8), total)


def _six_bit_factors(words: Expr) -> Expr:
    """Eight scales and eight minimums from 12 bytes. The last four each have a nibble, and two bits spare elsewhere."""
    lows = ir.pick([words], [0, 2, 1, 2]) >> ir.pattern([0, 0, 0, 4], "uint32x4")
    highs = ir.pick([words], [0, 0, 1, 1]) >> ir.constant(2, "uint32x4")
    masks = ir.pattern([0x3F3F3F3F, 0x0F0F0F0F], "uint32x4"), ir.pattern([0, 0x30303030], "uint32x4")
    return ir.let(ir.view(lows & masks[0] | highs & masks[1], "int8x16"))


def _add_q5_k(total: Expr, w: _Block, x: _Block) -> Expr:
    """W = d * s * code - dmin * m, with an s and an m for each 32 columns."""
    lows, highs = [w.load(48 + 32 * i, _BYTES) for i in range(4)], w.load(16, _BYTES)
    codes = [_field(lows[i // 2], i % 2 * 4, 4) | _field(highs, i, 1, to_bit=4) for i in range(8)]
    factors, step = _six_bit_factors(w.load(4, "uint32x4")), ir.splat(x.load(0, "float32"), 8)
    dots = _scaled_dots(codes, _widened(factors, [*range(8)] * 2), x)
    offsets = _dots_of_two(_widened(factors, [8 + i // 2 for i in range(16)]), x.load(_Q8_K_SUMS, _SHORTS))
    return ir.fma(ir.cast(dots, _FLOATS) * w.half(0) - ir.cast(offsets, _FLOATS) * w.half(2), step, total)


def _add_q8_0(total: Expr, w: _Block, x: _Block) -> Expr:
    """W = d * code. One side must be unsigned, so the codes give their signs to x."""
    codes = w.load(2, _BYTES)
    magnitudes, signed = (ir.intrinsic(_BYTES, "x86.avx2.psign.b", side, codes) for side in (codes, x.load(2, _BYTES)))
    dots = _dots_of_four(magnitudes, signed, ir.constant(1, _SHORTS))
    return ir.fma(ir.cast(dots, _FLOATS), w.half(0) * x.half(0), total)


def _add_f16(total: Expr, w: _Block, x: _Block) -> Expr:
    """The block is summed by itself, so that the chain from one turn to the next is a single addition."""
    lanes = ir.lanes_of(total)
    weights, inputs = ir.let(ir.cast(w.load(0, "float16x32"), "float32x32")), x.load(0, "float32x32")
    pairs = [[ir.pick([side], range(at, at + lanes)) for side in (weights, inputs)] for at in range(0, 32, lanes)]
    dots = ir.let(pairs[0][0] * pairs[0][1])
    for weight, value in pairs[1:]:
        dots = ir.fma(weight, value, dots)
    return total + dots


@dataclass(frozen=True, slots=True)
class _Format:
    add_block: Callable[[Expr, _Block, _Block], Expr]
    block_bytes: int
    input_bytes: int


_FORMATS = {
    "Q5_K": _Format(_add_q5_k, 176, 292),
    "Q6_K": _Format(_add_q6_k, 210, 292),
    "Q8_0": _Format(_add_q8_0, 34, 34),
    "F16": _Format(_add_f16, 64, 128),
}


def emit_in_place(isa: Isa, kernel: InPlaceKernel) -> None:
    """y[i] = rows[i] @ x"""
    pointers = [Memory.argument(name) for name in ("rows", "x", "y")]
    row_stride, blocks = ir.int_argument("row_stride"), ir.int_argument("blocks")
    (rows, x, y), form = map(Memory.at, pointers), _FORMATS[kernel.type_name]
    floats = f"float32x{FLOAT_LANES[isa.simd]}"
    totals = ir.StackArray(ROWS_AT_ONCE, floats)
    for row in range(ROWS_AT_ONCE):
        totals[row] = ir.constant(0, floats)
    with ir.repeat(blocks) as block, ir.repeat(ROWS_AT_ONCE) as row:
        start = ir.let(row * row_stride + block * form.block_bytes)
        for line in range(0, form.block_bytes, CACHE_LINE):
            rows.prefetch(start + _PREFETCH_BYTES + line)
        totals[row] = form.add_block(totals[row], _Block(rows, start), _Block(x, block * form.input_bytes))
    y.store(0, ir.pick(lane_sums([ir.let(totals[row]) for row in range(ROWS_AT_ONCE)]), range(ROWS_AT_ONCE)))
