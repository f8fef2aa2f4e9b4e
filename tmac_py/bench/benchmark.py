"""What `tmac bench` runs."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.bench.baselines import TORCH, baselines_for, own_type
from tmac_py.bench.products import push_program, time_shape
from tmac_py.bench.results import Row
from tmac_py.bench.settings import BenchSettings
from tmac_py.bench.synthetic import preset_model
from tmac_py.bench.torch_peer import check_torch_applies, time_beside_torch
from tmac_py.bench.whole_model import time_model
from tmac_py.codegen.families import FAMILIES, has_kernel, search_space
from tmac_py.convert.options import PackOptions
from tmac_py.formats.kcfg import Kcfg
from tmac_py.model.argument import Model
from tmac_py.model.presets import Preset
from tmac_py.packing.runnable import loadable_model
from tmac_py.packing.shapes import model_shapes
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import LayerShape
from tmac_py.values.schedule import Schedule


def _layers_for(
    schedule: Schedule, settings: BenchSettings, layers: Sequence[LayerShape], tokens: int, baselines: Sequence[str]
) -> list[LayerShape]:
    """The layers that `schedule` can multiply. Raises if it would be linked and yet not be the loop that is timed."""
    if TORCH in baselines:
        raise InputError(f"{TORCH} is timed from Python, beside the usual schedules", "Choose another --baseline")
    isa = settings.device.description.isa
    if not (suited := [x for x in layers if has_kernel(isa, KernelFormat.of(x.spec), schedule)]):
        example = search_space(isa, KernelFormat.of(layers[0].spec), "decode", schedule.prefetch)[0]
        raise InputError(f"There is no {isa.name} schedule {schedule} for this model", f"Try one like {example}")
    if tokens < (least := FAMILIES[schedule.family].min_tokens(schedule)):
        raise InputError(f"{schedule} takes at least {least} tokens, and would not run", f"Give --tokens {least}")
    return suited


def bench_shapes(
    settings: BenchSettings,
    model: Model | Preset,
    kcfg: Kcfg | None,
    options: PackOptions,
    token_counts: Sequence[int],
    wanted: Sequence[str],
) -> list[Row]:
    shapes = model_shapes(model, kcfg, options)
    layers = list(dict.fromkeys(shapes.low_bit_layers if wanted or settings.schedule else shapes.layers))
    if settings.schedule:
        layers = _layers_for(settings.schedule, settings, layers, min(token_counts), wanted)
    specs, baselines, rows = [layer.spec for layer in layers], baselines_for(layers, wanted), []
    if TORCH in baselines:
        check_torch_applies(settings, layers)
    in_ggml = [name for name in baselines if name != TORCH]
    program = push_program(settings, specs) if in_ggml else ""
    with bar("Timing", len(specs) * len(token_counts), unit="shape") as progress:
        for tokens, layer in product(token_counts, layers):
            if in_ggml:
                peers = (not wanted and own_type(layer.spec)) or in_ggml
                rows += time_shape(settings, program, layer.spec, tokens, peers, width=layer.width)
            if TORCH in baselines:
                rows += settings.annotated([time_beside_torch(settings, layer, tokens)])
            progress.update()
    return rows


def bench_whole_model(
    settings: BenchSettings,
    model: Model | Preset,
    kcfg: Kcfg | None,
    options: PackOptions,
    token_counts: Sequence[int],
    wanted: Sequence[str],
    peer_program: Path | None = None,
) -> list[Row]:
    if TORCH in wanted:
        raise InputError(f"{TORCH} is a kernel, and runs no whole model", "Leave out --whole-model, or this baseline")
    baselines = baselines_for(model_shapes(model, kcfg, options).layers, wanted)
    file = preset_model(model, options) if isinstance(model, Preset) else loadable_model(model, kcfg, options)
    peers: Sequence[str | None] = baselines if wanted or file.layouts else [None]
    return [row for peer in peers for row in time_model(settings, file, kcfg, token_counts, peer, peer_program)]
