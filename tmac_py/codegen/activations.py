"""What every family's preparation of activations shares: the arguments, the token scale, and rounding to int8."""

from tmac_py.codegen import ir
from tmac_py.codegen.family import FINE_STEPS
from tmac_py.codegen.ir import Expr, Memory, Register

SMALLEST_AMAX = 2.0**-100  # of a block, after the token scale: keeps 127 / amax finite
_EXPONENT_SHIFT = 23
_INFINITY_BITS, _NAN_BITS = 0x7F800000, 0x7FC00000


def arguments() -> tuple[Memory, Memory, Memory, Expr]:
    """Declares the arguments of a `tmac_prepare_fn`."""
    pointers, groups = [Memory.argument(name) for name in ("x", "next_x", "out")], ir.int_argument("groups")
    x, next_x, out = map(Memory.at, pointers)
    return x, next_x, out, groups


def magnitude_bits(values: Expr) -> Expr:
    """abs(values), as integers that are ordered like the magnitudes, with NaN above infinity."""
    words = f"uint32x{ir.lanes_of(values)}"
    return ir.view(values, words) & ir.constant(0x7FFFFFFF, words)


def token_scale_of(x: Memory, cols: Expr) -> tuple[Expr, Expr]:
    """A power of two near max|x|, and its inverse. Divided by it, x cannot overflow. On the floats' bits:

    exponent = clip(floor(log2(max(abs(x)))), -126, 126)
    scale, inverse = 2**exponent if all(isfinite(x)) else NaN, 2**-exponent
    """
    amax = Register(ir.constant(0, "uint32x32"))
    with ir.repeat(cols // 32) as part:
        amax.set(ir.maximum(amax.get(), magnitude_bits(x.load(part * 128, "float32x32"))))
    bits = ir.reduce_lanes(ir.let(amax.get()), ir.maximum)
    shift, one, top = (ir.constant(value, "uint32") for value in (_EXPONENT_SHIFT, 1, 253))
    exponent = ir.let(ir.minimum(ir.maximum(bits >> shift, one), top))
    scale = ir.select(bits < ir.constant(_INFINITY_BITS, "uint32"), exponent << shift, ir.constant(_NAN_BITS, "uint32"))
    return ir.view(scale, "float32"), ir.let(ir.view((top + one - exponent) << shift, "float32"))


def interleaved_numbers(numbers: list[Expr], lanes: int) -> Expr:
    """One number of each token, alternating to fill the lanes."""
    return numbers[0] if lanes == 1 else ir.shuffle(numbers, [lane % len(numbers) for lane in range(lanes)])


def rounded_product(a: Expr, b: Expr) -> Expr:
    """round(a * b), as int32. Adding `ir.ROUNDER` leaves the integer in the low bits."""
    rounder, ints = ir.constant(ir.ROUNDER, ir.dtype_of(a)), ir.dtype_of(a).replace("float", "int")
    return ir.let(ir.view(ir.fma(a, b, rounder), ints) - ir.view(rounder, ints))


def _one_sided_sums(values: Expr) -> Expr:
    """For the four values that meet in a 16-bit lane: the larger of their positive sum and their negative sum.

    Those are a pair of columns in two neighbouring quads. Each sum has room for the 2 steps that rounding can add.
    """
    floats, lanes = ir.dtype_of(values), range(ir.lanes_of(values))

    def sums(terms: Expr) -> Expr:
        for distance in (1, 4):
            terms = ir.let(terms + ir.shuffle([terms], [lane ^ distance for lane in lanes]))
        return terms

    def size(terms: Expr) -> Expr:
        return ir.let(ir.view(magnitude_bits(terms), floats))

    return (sums(size(values)) + size(sums(values))) * ir.constant(127 / 126 / 2, floats)


class RoundedBlock:
    """values = x / token scale, step = max(abs(values)) / 127, and q = round(values / step) as int32.

    With `bounds_sums` the step is larger: of four q in one 16-bit lane, those of one sign add up to at most 128.
    """

    def __init__(self, x: Memory, offset: Expr, cols: int, inverse_scale: Expr, bounds_sums: bool = False) -> None:
        top = ir.constant(127, "float32")
        self.values = ir.let(x.load(offset, f"float32x{cols}") * ir.splat(inverse_scale, cols))
        sizes = magnitude_bits(_one_sided_sums(self.values) if bounds_sums else self.values)
        amax = ir.view(ir.reduce_lanes(ir.let(sizes), ir.maximum), "float32")
        amax = ir.let(ir.maximum(amax, ir.constant(SMALLEST_AMAX, "float32")))
        self._per_step = ir.let(top / amax)
        self.q, self.step = self.in_steps(self.values), ir.let(amax / top)

    def in_steps(self, values: Expr, is_fine: bool = False) -> Expr:
        """round(values / step), or if `is_fine` the residual of that rounding, in 1 / FINE_STEPS of a step."""
        floats, per_step = ir.dtype_of(values), ir.splat(self._per_step, ir.lanes_of(values))
        whole = rounded_product(values, per_step)
        if not is_fine:
            return whole
        return rounded_product(ir.fma(values, per_step, -ir.cast(whole, floats)), ir.constant(FINE_STEPS, floats))
