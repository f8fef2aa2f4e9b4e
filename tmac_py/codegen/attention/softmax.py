"""From scores to weights, one block of positions after another."""

import math
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory, Register
from tmac_py.values.attention import BLOCK_POSITIONS, POSITION_MULTIPLE

SCORE_BYTES = 4 * BLOCK_POSITIONS  # of one query
PEAK, TOTAL, FADE, SLOPE, STATE_BYTES = range(0, 20, 4)  # C's `tmac_softmax`
_FLOATS = f"float32x{POSITION_MULTIPLE}"
_NEGLIGIBLE = -64.0  # smaller weights are 0, so that no product of theirs is subnormal, which is slow


def exp(x: Expr) -> Expr:
    """For x <= 0, to a few parts in 10**7. NaN stays NaN.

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


def emit_cap() -> None:
    """scores = tanh(scale * scores), as sign(x) * (1 - e) / (1 + e) with e = exp(-2 * abs(x))."""
    pointer, queries, count = Memory.argument("scores"), ir.int_argument("queries"), ir.int_argument("count")
    scale, scores, one = ir.float_argument("scale"), Memory.at(pointer), ir.constant(1, _FLOATS)
    with ir.repeat(queries) as query, ir.repeat(count // POSITION_MULTIPLE) as part:
        offset = ir.let(query * SCORE_BYTES + part * 4 * POSITION_MULTIPLE)
        x = ir.let(scores.load(offset, _FLOATS) * ir.splat(scale, POSITION_MULTIPLE))
        e = exp(ir.intrinsic(_FLOATS, "fabs", x) * ir.constant(-2, _FLOATS))
        scores.store(offset, ir.intrinsic(_FLOATS, "copysign", (one - e) / (one + e), x))


def emit_weigh() -> None:
    """for query:
    logits = scale * scores[query] + slope * biases
    new_peak = max(peak, *logits)
    scores[query] = exp(logits - new_peak)
    fade = exp(peak - new_peak)
    peak, total = new_peak, fade * total + sum(scores[query])
    """
    pointers = [Memory.argument(name) for name in ("scores", "biases", "states")]
    queries, count, scale = ir.int_argument("queries"), ir.int_argument("count"), ir.float_argument("scale")
    scores, biases, states = map(Memory.at, pointers)
    lanes = POSITION_MULTIPLE
    with ir.repeat(queries) as query:
        old_peak, total, slope = (states.load(query * STATE_BYTES + field, "float32") for field in (PEAK, TOTAL, SLOPE))
        peaks, sums = Register(ir.splat(old_peak, lanes)), Register(ir.constant(0, _FLOATS))
        with ir.repeat(count // lanes) as part:
            offset = ir.let(query * SCORE_BYTES + part * 4 * lanes)
            bias = biases.load(part * 4 * lanes, _FLOATS) * ir.splat(slope, lanes)
            scores.store(offset, logits := ir.let(ir.fma(scores.load(offset, _FLOATS), ir.splat(scale, lanes), bias)))
            peaks.set(ir.maximum(peaks.get(), logits))
        peak = ir.fold(ir.let(peaks.get()), ir.maximum)
        with ir.repeat(count // lanes) as part:
            offset = ir.let(query * SCORE_BYTES + part * 4 * lanes)
            scores.store(offset, weights := exp(scores.load(offset, _FLOATS) - ir.splat(peak, lanes)))
            sums.set(sums.get() + weights)
        fade = exp(old_peak - peak)
        for field, value in (PEAK, peak), (FADE, fade), (TOTAL, ir.fma(total, fade, ir.fold(ir.let(sums.get()), add))):
            states.store(query * STATE_BYTES + field, value)
