"""The shapes of well-known models, for when only shapes matter."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tmac_py.base.errors import InputError
from tmac_py.base.resources import MODELS, read_toml
from tmac_py.values.block_types import GGML_TYPES
from tmac_py.values.specs import WeightSpec


def presets() -> dict[str, dict[str, Any]]:
    return read_toml(MODELS / "presets.toml")


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    stock_type: str | None = None
    """In place of its own kind of weights."""

    @property
    def files(self) -> list[Path]:
        return []

    def spec(self, rows: int, cols: int, bits: int | None = None, group_size: int | None = None) -> WeightSpec:
        facts = presets()[self.name]
        if self.stock_type and (bits or group_size):
            raise InputError(f"{self.stock_type} has bits and groups of its own", "Leave out --bits and --group-size")
        if name := self.stock_type or (not (bits or group_size) and facts.get("type")):
            if cols % (source := GGML_TYPES[name]).block_cols:
                raise InputError(f"{name}'s blocks do not fit the {cols} columns of {self.name}", "Give another type")
            return source.spec(rows, cols)
        width, size = bits or facts["bits"], group_size or facts["group_size"]
        return WeightSpec(rows=rows, cols=cols, bits=width, group_size=size, zeros=facts["zeros"])

    def specs(self, bits: int | None = None, group_size: int | None = None) -> list[WeightSpec]:
        return [self.spec(rows, cols, bits, group_size) for rows, cols in presets()[self.name]["shapes"]]
