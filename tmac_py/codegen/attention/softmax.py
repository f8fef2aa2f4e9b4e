"""The online softmax, a block of positions at a time. `peak` is the running maximum, and `fade` rescales the earlier
sums when it grows."""

import math
from operator import add

from tmac_py.codegen import ir
from tmac_py.codegen.elementwise import exp, tanh
from tmac_py.codegen.ir import Memory
from tmac_py.values.attention import BLOCK_POSITIONS, POSITION_MULTIPLE

SCORE_BYTES = 4 * BLOCK_POSITIONS  # one query's scores
PEAK, TOTAL, FADE, SLOPE, STATE_BYTES = range(0, 20, 4)  # C's `tmac_softmax`
_FLOATS = f"float32x{POSITION_MULTIPLE}"


def emit_cap() -> None:
    """scores = tanh(scale * scores)"""
    pointer, queries, count = Memory.argument("scores"), ir.int_argument("queries"), ir.int_argument("count")
    scale, scores = ir.float_argument("scale"), Memory.at(pointer)
    with ir.repeat(queries) as query, ir.repeat(count // POSITION_MULTIPLE) as part:
        offset = ir.let(query * SCORE_BYTES + part * 4 * POSITION_MULTIPLE)
        scores.store(offset, tanh(scores.load(offset, _FLOATS) * ir.splat(scale, POSITION_MULTIPLE)))


def emit_softmax() -> None:
    """for query:
    logits = scale * scores[query] + slope * biases
    new_peak = max(peak, *logits)
    scores[query] = exp(logits - new_peak)
    fade = exp(peak - new_peak)
    peak, total = new_peak, fade * total + sum(scores[query])
    """
    pointers = [Memory.argument(name) for name in ("scores", "biases", "states")]
    queries, scale = ir.int_argument("queries"), ir.float_argument("scale")
    scores, biases, states = map(Memory.at, pointers)
    floats, lanes = f"float32x{BLOCK_POSITIONS}", BLOCK_POSITIONS
    bias, hidden = biases.load(0, floats), ir.constant(-math.inf, floats)
    with ir.repeat(queries) as query:
        old_peak, total, slope = (states.load(query * STATE_BYTES + x, "float32") for x in (PEAK, TOTAL, SLOPE))
        logits = ir.fma(scores.load(query * SCORE_BYTES, floats), ir.splat(scale, lanes), bias * ir.splat(slope, lanes))
        logits = ir.let(ir.select(bias > hidden, logits, hidden))
        peak = ir.let(ir.maximum(old_peak, ir.reduce_lanes(logits, ir.maximum)))
        scores.store(query * SCORE_BYTES, weights := exp(logits - ir.splat(peak, lanes)))
        fade = exp(old_peak - peak)
        for field, value in (PEAK, peak), (FADE, fade), (TOTAL, ir.fma(total, fade, ir.reduce_lanes(weights, add))):
            states.store(query * STATE_BYTES + field, value)
