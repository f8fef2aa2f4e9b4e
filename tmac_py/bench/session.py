"""What `tmac bench` runs."""

from collections.abc import Sequence
from itertools import product

from gguf import GGMLQuantizationType

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.bench.baselines import TORCH, baselines_for
from tmac_py.bench.conditions import Conditions
from tmac_py.bench.products import push_program, time_shape
from tmac_py.bench.results import Row
from tmac_py.bench.synthetic import preset_model
from tmac_py.bench.torch_peer import check_torch_applies, time_beside_torch
from tmac_py.bench.whole_model import time_model
from tmac_py.formats.kcfg import Kcfg
from tmac_py.model.argument import Preset, identify_shapes
from tmac_py.model.resolve import model_shapes, runnable_model
from tmac_py.packing.options import PackOptions


def bench_shapes(
    conditions: Conditions,
    model: str,
    kcfg: Kcfg | None,
    options: PackOptions,
    token_counts: Sequence[int],
    wanted: Sequence[str],
) -> list[Row]:
    specs = list(dict.fromkeys(model_shapes(identify_shapes(model), kcfg, options).specs))
    baselines, rows = baselines_for(specs, wanted), []
    if TORCH in baselines:
        check_torch_applies(conditions, specs)
    in_ggml = [name for name in baselines if name != TORCH]
    program = push_program(conditions, specs) if in_ggml else ""
    with bar("Timing", len(specs) * len(token_counts), unit="shape") as progress:
        for tokens, spec in product(token_counts, specs):
            if in_ggml:
                rows += time_shape(conditions, program, spec, tokens, in_ggml)
            if TORCH in baselines:
                rows += conditions.noted_in([time_beside_torch(conditions, spec, tokens)])
            progress.update()
    return rows


def bench_whole_model(
    conditions: Conditions,
    model: str,
    kcfg: Kcfg | None,
    options: PackOptions,
    token_counts: Sequence[int],
    wanted: Sequence[str],
) -> list[Row]:
    if TORCH in wanted:
        raise InputError(f"{TORCH} is a kernel, and runs no whole model", "Leave out --whole-model, or this baseline")
    specs = model_shapes(found := identify_shapes(model), kcfg, options).specs
    baselines = baselines_for(specs, wanted)
    if isinstance(found, Preset):
        packed = preset_model(model, specs[0], GGMLQuantizationType[(options.output_type or "f16").upper()])
    else:
        packed = runnable_model(model, kcfg, options)
    return [row for baseline in baselines for row in time_model(conditions, packed, kcfg, token_counts, baseline)]
