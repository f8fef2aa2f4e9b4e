"""The time of all of a model's quantized layers, from the benchmark of each shape."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tmac_py.bench.baselines import GGML_BASELINES, baselines_for
from tmac_py.bench.products import push_program, time_shape
from tmac_py.bench.results import Row
from tmac_py.bench.session import cpus_for
from tmac_py.bench.setting import Setting
from tmac_py.codegen.schedule import checked_table_bits
from tmac_py.devices.select import open_device
from tmac_py.errors import InputError
from tmac_py.intn.kcfg import Kcfg
from tmac_py.packing.options import PackOptions
from tmac_py.packing.resolve import layer_layouts
from tmac_py.quantizers.recipe import check_count
from tmac_py.report import Record, Report


@dataclass(frozen=True, repr=False, kw_only=True)
class Speed(Report):
    """Attention and the output layer are no part of it. The records have each shape."""

    time_us: float
    baseline_time_us: float
    speedup: float
    baseline: str
    emulated: bool
    shapes: list[Record]

    def records(self) -> list[Record]:
        return self.shapes

    def _title(self) -> str:
        found = f"The quantized layers take {self.time_us:.0f} µs, {self.speedup:.2f} times as fast as {self.baseline}"
        return found + " (emulated: no measure of speed)" * self.emulated


def _record(row: Row, layers: int) -> Record:
    times = {"time_us": row.time_us, "baseline_time_us": row.baseline_time_us, "speedup": row.speedup}
    return {"shape": row.shape, "bits": row.bits, "layers": layers, **times}


def speed(
    model: str | Path,
    *,
    bits: int | None = None,
    group_size: int | None = None,
    table_bits: int | None = None,
    tokens: int = 1,
    threads: int | None = None,
    baseline: str = "q4_0",
    device: str = "host",
    kcfg: str | Path | None = None,
    rounds: int | None = None,
) -> Speed:
    """Times each shape as `tmac bench` does, in turns with one of llama.cpp's types, and sums over the layers."""
    for name, value, most in (("tokens", tokens, 4096), ("threads", threads, 256), ("rounds", rounds, 1000)):
        check_count(name, 1 if value is None else value, 1, most)
    target, config = open_device(device), Kcfg.chosen(Path(kcfg) if kcfg else None)
    layouts = layer_layouts(str(model), config, PackOptions(bits=bits, group_size=group_size))
    if table_bits is not None:
        config = (config or Kcfg.of_layouts(layouts)).with_table_bits(checked_table_bits(table_bits))
    counts = Counter(layout.spec for layout in layouts)
    if baseline not in GGML_BASELINES:
        raise InputError(f"There is no baseline {baseline!r}", f"Give one of {', '.join(GGML_BASELINES)}")
    baselines = baselines_for(list(counts), [baseline])
    setting = Setting(device=target, cpus=cpus_for(target, config, threads), kcfg=config, rounds=rounds)
    program = push_program(setting, list(counts))
    rows = [_record(time_shape(setting, program, spec, tokens, baselines)[0], n) for spec, n in counts.items()]
    ours, theirs = (sum(row["layers"] * row[key] for row in rows) for key in ("time_us", "baseline_time_us"))
    return Speed(
        time_us=ours,
        baseline_time_us=theirs,
        speedup=sum(row["layers"] * row["time_us"] * row["speedup"] for row in rows) / ours,
        baseline=baseline,
        emulated=setting.is_emulated,
        shapes=rows,
    )
