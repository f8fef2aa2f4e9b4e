"""The time of all of a model's quantized layers, from the benchmark of each shape."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tmac_py.base.errors import InputError
from tmac_py.base.number_checks import check_count
from tmac_py.base.progress import working
from tmac_py.base.tabular import Record, Tabular
from tmac_py.bench.baselines import GGML_BASELINES, baselines_for
from tmac_py.bench.products import push_program, time_shape
from tmac_py.bench.results import Row
from tmac_py.bench.settings import bench_settings
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.convert.options import PackOptions
from tmac_py.formats.kcfg import Kcfg
from tmac_py.model.argument import identify
from tmac_py.packing.shapes import model_shapes
from tmac_py.values.layout import LayerShape
from tmac_py.values.weights import QuantizedWeight

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, repr=False, kw_only=True)
class Speed(Tabular):
    """It leaves out attention, and any layer that stays on ggml's kernels, as the output layer mostly does. There is a
    record for each shape."""

    time_us: float
    baseline_time_us: float
    speedup: float
    baseline: str
    emulated: bool
    shapes: list[Record]

    def records(self) -> list[Record]:
        return self.shapes

    def _title(self) -> str:
        found = f"The layers that the kernels hold take {self.time_us:.0f} µs, "
        found += f"{self.speedup:.2f} times as fast as {self.baseline}"
        return found + " (emulated: no measure of speed)" * self.emulated


def _record(row: Row, layers: int) -> Record:
    times = {"time_us": row.time_us, "baseline_time_us": row.baseline_time_us, "speedup": row.speedup}
    return {"shape": row.shape, "bits": row.bits, "layers": layers, **times}


def _layers_in_memory(model: Any) -> tuple[list[LayerShape], set[int | None]]:
    """The model's quantized layers, and the `table_bits` that they ask for."""
    from tmac_py.nn import linear, operator

    if isinstance(model, Mapping) and all(isinstance(x, QuantizedWeight) for x in model.values()):
        layouts, tables = [padded_int_n(weight)[0] for weight in model.values()], set()
    else:
        layers = [x for x in getattr(model, "modules", list)() if isinstance(x, linear.Linear)]
        layouts, tables = [operator.layout_of(x.layout) for x in layers], {x.table_bits for x in layers}
    if not layouts:
        raise InputError(
            "The model has no quantized layers", "Give one with tmac_py.Linear, or QuantizedWeights by name"
        )
    return [LayerShape(layout.spec, layout.width) for layout in layouts], tables


def speed(
    model: "str | Path | nn.Module | Mapping[str, QuantizedWeight]",
    *,
    bits: int | None = None,
    group_size: int | None = None,
    rounding: str | None = None,
    table_bits: int | None = None,
    tokens: int = 1,
    threads: int | None = None,
    baseline: str = "q4_0",
    device: str = "host",
    kcfg: str | Path | None = None,
    rounds: int | None = None,
) -> Speed:
    """Times each shape as `tmac bench` does, interleaved with one of llama.cpp's types, and sums over the layers."""
    for name, value, most in (("tokens", tokens, 4096), ("threads", threads, 256), ("rounds", rounds, 1000)):
        check_count(name, 1 if value is None else value, 1, most)
    tilings = Kcfg.chosen(Path(kcfg) if kcfg else None)
    if isinstance(model, str | os.PathLike):
        packing = PackOptions(bits=bits, group_size=group_size, rounding=rounding)
        layers = model_shapes(identify(model), tilings, packing).low_bit_layers
    elif bits or group_size:
        raise InputError("A model in memory is timed as it is", "Leave out bits and group_size")
    else:
        layers, asked = _layers_in_memory(model)
        if table_bits is None and len(asked) > 1:
            raise InputError("The model's layers differ in their tables", "Give table_bits")
        table_bits = table_bits or next(iter(asked), None)
    settings, counts = bench_settings(device, tilings, table_bits, threads, rounds), Counter(layers)
    if baseline not in GGML_BASELINES:
        raise InputError(f"There is no baseline {baseline!r}", f"Give one of {', '.join(GGML_BASELINES)}")
    baselines = baselines_for(list(counts), [baseline])
    program = push_program(settings, [layer.spec for layer in counts])
    with working("Timing"):
        timed = [time_shape(settings, program, x.spec, tokens, baselines, width=x.width)[0] for x in counts]
    rows = list(map(_record, timed, counts.values()))
    ours, theirs = (sum(row["layers"] * row[key] for row in rows) for key in ("time_us", "baseline_time_us"))
    return Speed(
        time_us=ours,
        baseline_time_us=theirs,
        speedup=sum(row["layers"] * row["time_us"] * row["speedup"] for row in rows) / ours,
        baseline=baseline,
        emulated=any(row.emulated for row in timed),
        shapes=rows,
    )
