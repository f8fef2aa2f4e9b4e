"""Named sets of layer shapes, for when only shapes matter."""

from pathlib import Path
from typing import Any

from tmac_py.resources import MODELS, read_toml
from tmac_py.specs import WeightSpec


def presets() -> dict[str, dict[str, Any]]:
    return read_toml(MODELS / "presets.toml")


def is_preset(model: str) -> bool:
    return model in presets() and not Path(model).exists()


def preset_specs(name: str, bits: int | None = None, group_size: int | None = None) -> list[WeightSpec]:
    preset = presets()[name]
    common = {
        "bits": bits or preset["bits"],
        "group_size": group_size or preset["group_size"],
        "zeros": preset["zeros"],
    }
    return [WeightSpec(rows=rows, cols=cols, **common) for rows, cols in preset["shapes"]]
