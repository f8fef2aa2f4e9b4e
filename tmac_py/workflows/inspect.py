"""What `tmac inspect` reports. Values are scalars, or tables as lists of rows."""

from collections import Counter
from pathlib import Path
from typing import Any

from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.layer_format import LayerInfo
from tmac_py.convert.tensor_checks import check_sound
from tmac_py.devices.select import open_device
from tmac_py.diagnosis.model import judge_weights
from tmac_py.formats.container import Container, is_gguf
from tmac_py.formats.gguf_kind import convertible_name, convertible_type, generates_text, read_model
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.formats.model_file import (
    WITNESS_KEY,
    ModelFile,
    check_extents,
    describes_itself,
    int_n_bits,
    open_model,
    why_t_mac_would_misread,
)
from tmac_py.llama_run.kernel_choice import placement_rows
from tmac_py.model.argument import CheckpointFiles, GgufFile, identify_shapes
from tmac_py.model.presets import Preset, presets
from tmac_py.values.block_types import StockSpec
from tmac_py.values.layout import Layout
from tmac_py.values.scale_format import Levels
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import OURS
from tmac_py.witness.perplexity import check_tiling

Summary = dict[str, Any]


def _sizes(of: WeightSpec | LayerInfo) -> Summary:
    levels = {"levels": "row" if of.levels is Levels.OF_ROWS else "matrix"} if of.levels else {}
    return {name: getattr(of, name) for name in ("rows", "cols", "bits", "group_size", "zeros")} | levels


def _spec_row(spec: WeightSpec) -> Summary:
    kind = {"type": spec.source.name} if isinstance(spec, StockSpec) else {}
    return kind | _sizes(spec)


def _placement(model: ModelFile, kcfg: Kcfg | None, device: str) -> Summary:
    described = open_device(device).description
    rows = placement_rows(model, described, tuning_of(kcfg))
    ours = [row for row in rows if row["kernels"] == OURS]
    return {
        "isa": described.isa.name,
        "kernel_tensors": sum(row["tensors"] for row in ours),
        "kernel_percent_of_bytes": round(sum(row["percent_of_bytes"] for row in ours)),
        "placement": rows,
    }


def _layout_row(layout: Layout) -> Summary:
    return {**_spec_row(layout.spec), "bm": layout.bm, "kfactor": layout.kfactor}


def _kind_of(container: Container, has_int_n: bool) -> str:
    if (convertible := convertible_type(container)) is not None:
        return f"GGUF in {convertible_name(convertible)}, which tmac's commands convert without loss"
    kind = "INT_N GGUF" if has_int_n else "GGUF without INT_N tensors"
    return kind if generates_text(container) else f"{kind}, for embedding or reranking: it does not generate text"


def _of_gguf(path: Path, kcfg: Kcfg | None, device: str) -> Summary:
    container = read_model(path)
    shapes = Counter((*info.shape[-2:], bits) for info in container.tensors if (bits := int_n_bits(container, info)))
    summary = {
        "kind": _kind_of(container, bool(shapes)),
        "architecture": container.get("general.architecture"),
        "name": container.get("general.name"),
        "bytes": container.size,
        "vocabulary": len(container.get("tokenizer.ggml.tokens", [])),
        "format_version": container.get("tmac.format_version"),
        "witness": WITNESS_KEY in container.metadata,
        "tensors": len(container.tensors),
        "int_n_tensors": shapes.total(),
    }
    if convertible_type(container) is not None:
        judge_weights(ModelFile(container, {}))
        return summary
    if shapes and (kcfg or describes_itself(container)):
        judge_weights(model := open_model(path, kcfg))
        check_tiling(model)
        layouts = model.layouts
        rows = [_layout_row(x) | {"inputs": x.width, "count": count} for x, count in Counter(layouts.values()).items()]
        summary |= _placement(model, kcfg, device)
        return summary | {"not_for_t_mac": why_t_mac_would_misread(container.metadata, layouts), "shapes": rows}
    check_extents(model := ModelFile(container, {}), None)
    judge_weights(model)
    if not shapes:
        rows = [_spec_row(spec) | {"count": count} for spec, count in Counter(model.matrices.values()).items()]
        return summary | _placement(model, kcfg, device) | {"shapes": rows}
    rows = [{"rows": m, "cols": k, "bits": bits, "count": count} for (m, k, bits), count in shapes.items()]
    return summary | {"note": "only T-MAC's kcfg knows the layouts; pass --kcfg", "shapes": rows}


def _of_kcfg(kcfg: Kcfg) -> Summary:
    rows = [
        {
            "core": core.core_id,
            "measured": core.is_measured,
            "phase": tuned.phase,
            "shape": tuned.spec.name,
            "schedule": str(tuned.schedule),
        }
        for core in tuning_of(kcfg).cores
        for tuned in core.schedules
    ]
    return {
        **kcfg.sections.get("tmac", {}),
        "kind": "kcfg",
        "shapes": list(map(_layout_row, kcfg.layouts())),
        "schedules": rows,
    }


def _of_checkpoint(checkpoint: Checkpoint) -> Summary:
    check_sound(checkpoint)
    rows = (_sizes(info) | {"scattered": info.g_idx is not None} for info in map(checkpoint.info, checkpoint))
    infos = Counter(tuple(row.items()) for row in rows)
    return {
        "kind": "quantized checkpoint" if checkpoint else "float checkpoint",
        "architecture": checkpoint.architecture,
        "format": checkpoint.format.name if checkpoint else None,
        "producer": checkpoint.format.producer or None,
        "layers": checkpoint.config.get("num_hidden_layers"),
        "tensors": len(checkpoint.store.index),
        "quantized_modules": len(checkpoint),
        "shapes": [dict(pairs) | {"count": count} for pairs, count in infos.items()],
    }


def summarise(name: str, kcfg: Path | None, device: str = "host") -> Summary:
    """`name` is a MODEL, or any other file, which is then read as a kcfg."""
    match identify_shapes(name):
        case Preset() as preset:
            return {
                "kind": "preset",
                "hub": presets()[name].get("hub"),
                "shapes": list(map(_spec_row, preset.specs())),
            }
        case CheckpointFiles() as files:
            return _of_checkpoint(files.checkpoint)
        case GgufFile(path):
            return _of_gguf(path, Kcfg.chosen(kcfg), device) if is_gguf(path) else _of_kcfg(Kcfg.read(path))
