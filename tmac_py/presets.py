"""Named sets of layer shapes, for when only shapes matter."""

from typing import Any

from tmac_py.resources import MODELS, read_toml
from tmac_py.specs import WeightSpec


def presets() -> dict[str, dict[str, Any]]:
    return read_toml(MODELS / "presets.toml")


def preset_specs(name: str) -> list[WeightSpec]:
    preset = presets()[name]
    common = {key: preset[key] for key in ("bits", "group_size", "zeros")}
    return [WeightSpec(rows=rows, cols=cols, **common) for rows, cols in preset["shapes"]]
