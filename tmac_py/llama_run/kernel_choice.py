"""Whose kernels each matrix will run on. kernels/runtime/preference.c makes the same choice as the model loads."""

from collections import defaultdict
from typing import Any

from tmac_py.codegen.defaults import left_to_ggml
from tmac_py.devices.base import Description
from tmac_py.formats.container import TensorInfo
from tmac_py.formats.model_file import ModelFile
from tmac_py.values.block_types import GRID_TYPES, StockSpec
from tmac_py.values.in_place import BLOCK_COLS, IN_PLACE_TYPE
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import GGML, OURS, OWNER_KEY, Tuning


def _stated(subject: str, tuning: Tuning) -> str | None:
    owners = dict(tuning.owners)
    return owners.get(f"{OWNER_KEY}.{subject.lower()}", owners.get(OWNER_KEY))


def _why_not_taken(model: ModelFile, info: TensorInfo, tuning: Tuning) -> str:
    """For a type that the lookup-table kernels do not read."""
    kind = model.type_name(info)
    if kind in GRID_TYPES:
        return "the kcfg says so" if _stated(kind, tuning) == GGML else "for decoding; tmac takes long prompts"
    if kind != IN_PLACE_TYPE or info.shape[-1] % BLOCK_COLS:
        return "tmac has no kernel for the type"
    if _stated(kind, tuning) == GGML:
        return "the kcfg says so"
    return "for prefill; tmac decodes it in place" if model.matrices and info.experts == 1 else "it is not quantized"


def _choice(spec: WeightSpec, device: Description, tuning: Tuning) -> tuple[str, str]:
    """The owner, and why."""
    if not isinstance(spec, StockSpec):
        return OURS, "only tmac reads the type"
    if owner := _stated(spec.source.name, tuning):
        return owner, "the kcfg says so"
    if tuning.table_bits == 16:
        return OURS, "16-bit tables were asked for"
    for core in tuning.cores:
        is_here = device.isa.inherits_from(core.isa) and core.core_id in device.cpu.core_types
        if is_here and (owner := dict(core.owners).get(f"{OWNER_KEY}.{spec.name}")):
            return owner, "faster, as `tmac tune` measured"
    basis = "modelled to be faster" if device.arch == "aarch64" else "usually faster"
    return GGML if spec.source.name in left_to_ggml(device.isa) else OURS, f"{basis} on {device.isa.name}"


def preferred_matrices(model: ModelFile, device: Description, tuning: Tuning) -> list[str]:
    """The names of those that will run on tmac's kernels."""
    return [name for name, spec in model.matrices.items() if _choice(spec, device, tuning)[0] == OURS]


def placement_rows(model: ModelFile, device: Description, tuning: Tuning) -> list[dict[str, Any]]:
    """A row for each type and owner."""
    groups, matrices = defaultdict[tuple[str, str, str], list[TensorInfo]](list), model.matrices
    for info in model.multiplied:
        spec = matrices.get(info.name)
        choice = _choice(spec, device, tuning) if spec else (GGML, _why_not_taken(model, info, tuning))
        groups[model.type_name(info), *choice].append(info)
    total = sum(map(model.nbytes, model.multiplied))
    rows: list[dict[str, Any]] = [
        {
            "type": kind,
            "kernels": owner,
            "tensors": len(infos),
            "percent_of_bytes": round(100 * sum(map(model.nbytes, infos)) / total, 1),
            "why": why,
            "roles": ", ".join(sorted({info.role for info in infos})),
        }
        for (kind, owner, why), infos in groups.items()
    ]
    return sorted(rows, key=lambda row: -row["percent_of_bytes"])
