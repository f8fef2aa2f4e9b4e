"""Elementwise functions of vectors. NaN stays NaN."""

import math

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.values.float_kernels import VECTOR_COLS, Activation

_NEGLIGIBLE = -64.0  # smaller weights are 0, so that no product of theirs is subnormal, which is slow


def exp(x: Expr) -> Expr:
    """For x <= 0, to a few parts in 10**7.

    n = round(x / log(2))
    exp(x) = 2**n * sum((x - n * log(2)) ** k / factorial(k) for k in range(7))
    """
    floats = ir.dtype_of(x := ir.let(x))
    ints = floats.replace("float", "int")

    def number(value: float) -> Expr:
        return ir.constant(value, floats)

    is_negligible = x < number(_NEGLIGIBLE)
    rounded = ir.let(ir.fma(x, number(1 / math.log(2)), number(ir.ROUNDER)))
    rest = ir.let(ir.fma(rounded - number(ir.ROUNDER), number(-math.log(2)), x))
    series = number(1 / math.factorial(6))
    for k in reversed(range(6)):
        series = ir.fma(series, rest, number(1 / math.factorial(k)))
    power = ir.view((ir.view(rounded, ints) + ir.constant(127, ints)) << ir.constant(23, ints), floats)
    return ir.let(ir.select(is_negligible, number(0), series * power))


def _one_and_decay(x: Expr) -> tuple[Expr, Expr]:
    """1, and exp(-abs(x))."""
    return ir.constant(1, ir.dtype_of(x)), exp(-ir.intrinsic(ir.dtype_of(x), "fabs", x))


def tanh(x: Expr) -> Expr:
    one, e = _one_and_decay((x := ir.let(x)) + x)
    return ir.intrinsic(ir.dtype_of(x), "copysign", (one - e) / (one + e), x)


def sigmoid(x: Expr) -> Expr:
    one, e = _one_and_decay(x := ir.let(x))
    return ir.select(x < ir.constant(0, ir.dtype_of(x)), e, one) / (one + e)


def gelu(x: Expr) -> Expr:
    """ggml's, which is x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2."""
    linear, cubic = (ir.constant(2 * math.sqrt(2 / math.pi) * share, ir.dtype_of(x)) for share in (1, 0.044715))
    return x * sigmoid(x * ir.fma(x * x, cubic, linear))


def emit_activation(activation: Activation) -> None:
    """A `tmac_activation_fn`."""
    pointers, count = [Memory.argument(name) for name in ("x", "gates", "y")], ir.int_argument("count")
    (x, gates, y), floats = map(Memory.at, pointers), f"float32x{VECTOR_COLS}"
    function = {Activation.TANH: tanh, Activation.SIGMOID: sigmoid}.get(activation, gelu)
    with ir.loop(count // VECTOR_COLS) as index:
        found = function(x.load(offset := 4 * VECTOR_COLS * index, floats))
        y.store(offset, found * gates.load(offset, floats) if activation is Activation.GEGLU else found)
