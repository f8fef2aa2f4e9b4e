"""What `tmac bench` runs."""

from collections.abc import Sequence
from itertools import product

from gguf import GGMLQuantizationType

from tmac_py.bench.baselines import TORCH, baselines_for
from tmac_py.bench.products import push_program, time_shape
from tmac_py.bench.results import Row
from tmac_py.bench.setting import Setting
from tmac_py.bench.synthetic import preset_model
from tmac_py.bench.torch_peer import check_torch_applies, time_beside_torch
from tmac_py.bench.whole_model import time_model
from tmac_py.devices.base import Device
from tmac_py.errors import InputError
from tmac_py.intn.kcfg import Kcfg
from tmac_py.llama.placement import place
from tmac_py.packing.options import PackOptions
from tmac_py.packing.resolve import model_layouts, packed_model
from tmac_py.presets import is_preset
from tmac_py.progress import bar


def cpus_for(device: Device, kcfg: Kcfg | None, threads: int | None) -> Sequence[int]:
    """The fastest `threads` cores, or else those that `tmac run` would use."""
    cpus = device.description.cpu.cpus
    if threads and threads > len(cpus):
        raise InputError(f"{device.name} has {len(cpus)} cores, and each thread needs its own", "Lower --threads")
    usual = place(device.description, kcfg, None)
    return cpus[:threads] if threads else usual.cpus[: usual.threads] or cpus[:256]


def bench_shapes(
    setting: Setting, model: str, options: PackOptions, token_counts: Sequence[int], wanted: Sequence[str]
) -> list[Row]:
    specs = list(dict.fromkeys(layout.spec for layout in model_layouts(model, setting.kcfg, options)))
    baselines, rows = baselines_for(specs, wanted), []
    if TORCH in baselines:
        check_torch_applies(setting, specs)
    in_ggml = [name for name in baselines if name != TORCH]
    program = push_program(setting, specs) if in_ggml else ""
    with bar("Timing", len(specs) * len(token_counts), unit="shape") as progress:
        for tokens, spec in product(token_counts, specs):
            if in_ggml:
                rows += time_shape(setting, program, spec, tokens, in_ggml)
            if TORCH in baselines:
                rows.append(time_beside_torch(setting, spec, tokens))
            progress.update()
    return rows


def bench_whole_model(
    setting: Setting, model: str, options: PackOptions, token_counts: Sequence[int], wanted: Sequence[str]
) -> list[Row]:
    if TORCH in wanted:
        raise InputError(f"{TORCH} is a kernel, and runs no whole model", "Leave out --whole-model, or this baseline")
    specs = [layout.spec for layout in model_layouts(model, setting.kcfg, options)]
    baselines = baselines_for(specs, wanted)
    if is_preset(model):
        packed = preset_model(model, specs[0], GGMLQuantizationType[(options.output_type or "f16").upper()])
    else:
        packed = packed_model(model, setting.kcfg, options)
    return [row for baseline in baselines for row in time_model(setting, packed, token_counts, baseline)]
