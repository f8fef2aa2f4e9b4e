"""Whose kernels are faster on a stock tensor: tmac's, or ggml's."""

from collections.abc import Sequence

from tmac_py.base.progress import bar
from tmac_py.bench.baselines import own_type
from tmac_py.bench.products import push_program, time_shape
from tmac_py.bench.settings import BenchSettings
from tmac_py.timing.request import request_cost
from tmac_py.values.specs import WeightSpec

_BATCH = 64


def speedups_over_ggml(settings: BenchSettings, specs: Sequence[WeightSpec]) -> dict[WeightSpec, float]:
    """tmac's speedup for each stock spec, on a typical request."""
    stock, found = [spec for spec in dict.fromkeys(specs) if own_type(spec)], {}
    if not stock:
        return {}
    program = push_program(settings, stock)
    with bar("Timing ggml's kernels", len(stock), unit="shape", leave=False) as progress:
        for spec in stock:
            (one,), (batch,) = (time_shape(settings, program, spec, n, own_type(spec), False) for n in (1, _BATCH))
            theirs = request_cost(one.time_us * one.speedup, batch.time_us * batch.speedup / _BATCH)
            found[spec] = theirs / request_cost(one.time_us, batch.time_us / _BATCH)
            progress.update()
    return found
