"""Rounds one group on many candidate grids at once, one in each SIMD lane.

    for col:
        target = values[col] - sum(feedback[col, i] * errors[i] for i < col)
        errors[col] = target - (nearest_level(target / scale + zero_point) - zero_point) * scale
        total += costs[col] * errors[col]**2

It is written in LLVM's IR, because numba's own loops keep their sums in memory, and take twice as long.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tmac_py.values.scale_format import IQ4_LEVELS

SIMD_LANES = 64
_WIDE = ir.VectorType(ir.FloatType(), SIMD_LANES)
_FUSED = ["contract"]

_Nearest = Callable[[Any, Any, Any, Any], Any]
"""Emits rounding to the nearest level. It takes a builder, a vector of steps, and the lowest and highest levels."""


def _splat(builder: Any, number: Any) -> Any:
    vector = builder.insert_element(_WIDE(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), SIMD_LANES)(None))


def _even(builder: Any, steps: Any, lowest: Any, highest: Any) -> Any:
    for comparison, end in ((">", lowest), ("<", highest)):
        steps = builder.select(builder.fcmp_ordered(comparison, steps, end), steps, end)
    rint = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_WIDE, [_WIDE]), f"llvm.rint.v{SIMD_LANES}f32"
    )
    return builder.call(rint, [steps])


def _iq4(builder: Any, steps: Any, level: Any, _: Any) -> Any:
    for low, high in pairwise(IQ4_LEVELS):
        is_above = builder.fcmp_ordered(">", steps, _WIDE((low + high) / 2))
        level = builder.fadd(level, builder.select(is_above, _WIDE(float(high - low)), _WIDE(0.0)))
    return level


def _trial(nearest: _Nearest) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, x)
            for kind, x in zip(signature.args, arguments[:6], strict=False)
        ]
        values, feedback, costs = (array.data for array in arrays[:3])
        grids, errors, totals = (builder.bitcast(array.data, _WIDE.as_pointer()) for array in arrays[3:])
        size, ends = arrays[0].nitems, [_splat(builder, end) for end in arguments[6:]]

        def number(pointer: Any, index: Any) -> Any:
            return _splat(builder, builder.load(builder.gep(pointer, [index])))

        def row(pointer: Any, index: Any) -> Any:
            return builder.load(builder.gep(pointer, [index]), align=4)

        def fused(combine: Any, start: Any, left: Any, right: Any) -> Any:
            return combine(start, builder.fmul(left, right, flags=_FUSED), flags=_FUSED)

        scales, zero_points = row(grids, size.type(0)), row(grids, size.type(1))
        inverses, target = builder.fdiv(_WIDE(1.0), scales), cgutils.alloca_once(builder, _WIDE)
        builder.store(_WIDE(0.0), totals, align=4)
        with cgutils.for_range(builder, size) as column:
            shares = builder.gep(feedback, [builder.mul(col := column.index, size)])
            builder.store(number(values, col), target)
            with cgutils.for_range(builder, col) as earlier:
                share, error = number(shares, earlier.index), row(errors, earlier.index)
                builder.store(fused(builder.fsub, builder.load(target), share, error), target)
            level = nearest(builder, fused(builder.fadd, zero_points, builder.load(target), inverses), *ends)
            error = fused(builder.fsub, builder.load(target), builder.fsub(level, zero_points), scales)
            builder.store(error, builder.gep(errors, [col]), align=4)
            total = fused(builder.fadd, row(totals, size.type(0)), number(costs, col), builder.fmul(error, error))
            builder.store(total, totals, align=4)

    def typed(
        _: Any, values: Any, feedback: Any, costs: Any, grids: Any, errors: Any, totals: Any, lowest: Any, highest: Any
    ) -> Any:
        row, rows = types.float32[::1], types.float32[:, ::1]
        return types.void(row, rows, row, rows, rows, row, types.float32, types.float32), emit

    return intrinsic(typed)


try_even_grids, try_iq4_grids = _trial(_even), _trial(_iq4)
"""For compiled code. `grids` is the scales and the zero points, `errors` is scratch, and `totals` gets the costs."""
