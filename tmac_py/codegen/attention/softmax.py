"""From scores to weights, one block of positions after another."""

from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.functions import exp, tanh
from tmac_py.codegen.ir import Memory, Register
from tmac_py.values.attention import BLOCK_POSITIONS, POSITION_MULTIPLE

SCORE_BYTES = 4 * BLOCK_POSITIONS  # of one query
PEAK, TOTAL, FADE, SLOPE, STATE_BYTES = range(0, 20, 4)  # C's `tmac_softmax`
_FLOATS = f"float32x{POSITION_MULTIPLE}"


def emit_cap() -> None:
    """scores = tanh(scale * scores)"""
    pointer, queries, count = Memory.argument("scores"), ir.int_argument("queries"), ir.int_argument("count")
    scale, scores = ir.float_argument("scale"), Memory.at(pointer)
    with ir.repeat(queries) as query, ir.repeat(count // POSITION_MULTIPLE) as part:
        offset = ir.let(query * SCORE_BYTES + part * 4 * POSITION_MULTIPLE)
        scores.store(offset, tanh(scores.load(offset, _FLOATS) * ir.splat(scale, POSITION_MULTIPLE)))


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
