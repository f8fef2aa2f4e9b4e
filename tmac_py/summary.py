"""What `tmac inspect` reports. Values are scalars, or tables as lists of rows."""

from collections import Counter
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.weight_files import is_weight_file
from tmac_py.intn.container import is_gguf, read_container
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.layout import Layout
from tmac_py.intn.model_file import (
    ModelFile,
    check_extents,
    describes_itself,
    int_n_bits,
    open_model,
    why_t_mac_would_misread,
)
from tmac_py.intn.tuned import core_sections, schedules
from tmac_py.presets import is_preset, preset_specs, presets

Summary = dict[str, Any]


def _layout_row(layout: Layout) -> Summary:
    return {**asdict(layout.spec), "bm": layout.bm, "kfactor": layout.kfactor}


def _of_gguf(path: Path, kcfg: Kcfg | None) -> Summary:
    container = read_container(path)
    shapes = Counter((*info.shape, bits) for info in container.tensors if (bits := int_n_bits(container, info)))
    summary = {
        "kind": "INT_N GGUF" if shapes else "GGUF without INT_N tensors",
        "architecture": container.get("general.architecture"),
        "name": container.get("general.name"),
        "bytes": container.size,
        "vocabulary": len(container.get("tokenizer.ggml.tokens", [])),
        "format_version": container.get("tmac.format_version"),
        "tensors": len(container.tensors),
        "int_n_tensors": shapes.total(),
    }
    if shapes and (kcfg or describes_itself(container)):
        layouts = open_model(path, kcfg).layouts
        rows = [_layout_row(x) | {"inputs": x.width, "count": count} for x, count in Counter(layouts.values()).items()]
        return summary | {"not_for_t_mac": why_t_mac_would_misread(container.metadata, layouts), "shapes": rows}
    check_extents(ModelFile(container, {}), None)
    rows = [{"rows": m, "cols": k, "bits": bits, "count": count} for (m, k, bits), count in shapes.items()]
    return summary | {"note": "only T-MAC's kcfg knows the layouts; pass --kcfg" if shapes else None, "shapes": rows}


def _of_kcfg(kcfg: Kcfg) -> Summary:
    rows = [
        {
            "core": core_id,
            "measured": section.get("measured", "").lower() == "true",
            "phase": phase,
            "shape": spec.name,
            "schedule": str(schedule),
        }
        for core_id, section in core_sections(kcfg).items()
        for phase, spec, schedule in schedules(kcfg, core_id)
    ]
    return {
        **kcfg.sections.get("tmac", {}),
        "kind": "kcfg",
        "shapes": list(map(_layout_row, kcfg.layouts())),
        "schedules": rows,
    }


def _of_checkpoint(checkpoint: Checkpoint) -> Summary:
    infos = Counter(
        (*astuple(replace(info, g_idx=None))[:-1], info.g_idx is not None) for info in map(checkpoint.info, checkpoint)
    )
    keys = ("rows", "cols", "bits", "group_size", "zeros", "scattered")
    return {
        "kind": "quantized checkpoint" if checkpoint else "float checkpoint",
        "architecture": checkpoint.architecture,
        "format": checkpoint.format.name if checkpoint else None,
        "producer": checkpoint.format.producer or None,
        "layers": checkpoint.config.get("num_hidden_layers"),
        "tensors": len(checkpoint.store.index),
        "quantized_modules": len(checkpoint),
        "shapes": [dict(zip(keys, values, strict=True)) | {"count": count} for values, count in infos.items()],
    }


def summarise(name: str, kcfg: Path | None) -> Summary:
    path = Path(name)
    if is_preset(name):
        return {"kind": "preset", "hub": presets()[name].get("hub"), "shapes": list(map(asdict, preset_specs(name)))}
    if not path.is_file() or is_weight_file(path):
        return _of_checkpoint(Checkpoint(name))
    if is_gguf(path):
        return _of_gguf(path, Kcfg.chosen(kcfg))
    if path.suffix == ".json":
        return _of_checkpoint(Checkpoint(path.parent))
    return _of_kcfg(Kcfg.read(path))
