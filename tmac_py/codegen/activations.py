"""What the families' preparations of activations share: their arguments, and the token's unit."""

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory, Register

SMALLEST_PEAK = 2.0**-100  # of a block, in the token's unit: keeps 127 / peak finite
_EXPONENT_SHIFT = 23
_INFINITY_BITS, _NAN_BITS = 0x7F800000, 0x7FC00000


def arguments() -> tuple[Memory, Memory, Memory, Expr]:
    """Those of a `tmac_prepare_fn`."""
    pointers, groups = [Memory.argument(name) for name in ("x", "next_x", "out")], ir.int_argument("groups")
    x, next_x, out = map(Memory.at, pointers)
    return x, next_x, out, groups


def magnitude_bits(values: Expr) -> Expr:
    """abs(values), as integers that are ordered like the magnitudes, with NaN above infinity."""
    words = f"uint32x{ir.lanes_of(values)}"
    return ir.view(values, words) & ir.constant(0x7FFFFFFF, words)


def token_unit(x: Memory, cols: Expr) -> tuple[Expr, Expr]:
    """A power of two near max|x|, and its inverse. In this unit nothing overflows. On the floats' bits, this computes:

    exponent = clip(floor(log2(max(abs(x)))), -126, 126)
    unit, inverse = 2**exponent if all(isfinite(x)) else NaN, 2**-exponent
    """
    peak = Register(ir.constant(0, "uint32x32"))
    with ir.repeat(cols // 32) as part:
        peak.set(ir.maximum(peak.get(), magnitude_bits(x.load(part * 128, "float32x32"))))
    bits = ir.fold(ir.let(peak.get()), ir.maximum)
    shift, one, top = (ir.constant(value, "uint32") for value in (_EXPONENT_SHIFT, 1, 253))
    exponent = ir.let(ir.minimum(ir.maximum(bits >> shift, one), top))
    unit = ir.select(bits < ir.constant(_INFINITY_BITS, "uint32"), exponent << shift, ir.constant(_NAN_BITS, "uint32"))
    return ir.view(unit, "float32"), ir.let(ir.view((top + one - exponent) << shift, "float32"))
