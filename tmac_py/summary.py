"""What `tmac inspect` reports. Values are scalars, or tables as lists of rows."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.hub import checkpoint_folder
from tmac_py.intn.container import is_gguf, read_container
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.layout import Layout
from tmac_py.intn.model_file import ModelFile, check_extents, describes_itself, int_n_bits, open_model
from tmac_py.intn.tuned import core_sections, schedules
from tmac_py.presets import preset_specs, presets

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
        layouts = Counter(open_model(path, kcfg).layouts.values())
        return summary | {"shapes": [_layout_row(layout) | {"count": count} for layout, count in layouts.items()]}
    check_extents(ModelFile(container, {}), None)
    rows = [{"rows": m, "cols": k, "bits": bits, "count": count} for (m, k, bits), count in shapes.items()]
    return summary | {"note": "only T-MAC's kcfg knows the layouts; pass --kcfg" if shapes else None, "shapes": rows}


def _of_kcfg(kcfg: Kcfg) -> Summary:
    rows = [
        {
            "core": core_id,
            "measured": section.get("measured") == "true",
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
    specs, architectures = Counter(map(checkpoint.spec, checkpoint)), checkpoint.config.get("architectures")
    return {
        "kind": "GPTQ checkpoint" if checkpoint else "float checkpoint",
        "architecture": architectures[0] if isinstance(architectures, list) and architectures else None,
        "format": checkpoint.gptq.format if checkpoint else None,
        "producer": checkpoint.gptq.producer or None,
        "layers": checkpoint.config.get("num_hidden_layers"),
        "tensors": len(checkpoint.store.index),
        "quantized_modules": len(checkpoint),
        "shapes": [asdict(spec) | {"count": count} for spec, count in specs.items()],
    }


def summarise(name: str, kcfg: Path | None) -> Summary:
    path = Path(name)
    if name in presets() and not path.exists():
        return {"kind": "preset", "hub": presets()[name].get("hub"), "shapes": list(map(asdict, preset_specs(name)))}
    if not path.is_file():
        return _of_checkpoint(Checkpoint(checkpoint_folder(name)))
    if is_gguf(path):
        return _of_gguf(path, Kcfg.chosen(kcfg))
    if path.suffix in (".safetensors", ".json"):
        return _of_checkpoint(Checkpoint(path.parent))
    return _of_kcfg(Kcfg.read(path))
