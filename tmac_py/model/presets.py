"""Named sets of layer shapes, for when only shapes matter."""

from typing import Any

from tmac_py.base.resources import MODELS, read_toml
from tmac_py.values.specs import WeightSpec


def presets() -> dict[str, dict[str, Any]]:
    return read_toml(MODELS / "presets.toml")


def preset_specs(name: str, bits: int | None = None, group_size: int | None = None) -> list[WeightSpec]:
    preset = presets()[name]
    common = {
        "bits": bits or preset["bits"],
        "group_size": group_size or preset["group_size"],
        "zeros": preset["zeros"],
    }
    return [WeightSpec(rows=rows, cols=cols, **common) for rows, cols in preset["shapes"]]
