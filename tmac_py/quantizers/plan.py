"""A bit width for each layer, and the file that holds it."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tmac_py.base import files
from tmac_py.base.errors import InputError
from tmac_py.base.number_checks import check_count
from tmac_py.base.tabular import Record, Tabular
from tmac_py.values.specs import check_group_size

_VERSION_KEY, _VERSION = "tmac_plan_version", 1


@dataclass(frozen=True, repr=False)
class Plan(Tabular):
    bits: Mapping[str, int]
    """By module name."""
    group_size: int

    def __post_init__(self) -> None:
        if not isinstance(self.bits, Mapping) or not self.bits:
            raise InputError("The plan has no bits for its layers", "Give an object from module names to bits")
        check_group_size(self.group_size)
        for name, bits in self.bits.items():
            check_count(f"The width of {name}", bits, 1, 4)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        content = files.read_json(Path(path))
        if _VERSION_KEY not in content:
            raise InputError(f"{path} is not a plan: it has no {_VERSION_KEY}", "Make one with `tmac eval --plan`")
        if (version := content[_VERSION_KEY]) != _VERSION:
            fix = "Upgrade tmac" if isinstance(version, int) else "Write it as a plain number"
            raise InputError(f"The plan {path} has version {version!r}, and this tmac reads {_VERSION}", fix)
        if unknown := sorted(content.keys() - {_VERSION_KEY, "bits", "group_size"}):
            raise InputError(f"The plan {path} has the unknown key {unknown[0]!r}", "Keep only bits and group_size")
        try:
            return cls(content.get("bits", {}), content.get("group_size", 0))
        except InputError as error:
            raise InputError(f"In the plan {path}: {error.cause}", error.fix) from None

    def save(self, path: str | Path) -> None:
        content = {_VERSION_KEY: _VERSION, "group_size": self.group_size, "bits": dict(self.bits)}
        files.write_text(Path(path), json.dumps(content, indent=2) + "\n")

    def records(self) -> list[Record]:
        return [{"layer": name, "bits": bits} for name, bits in self.bits.items()]

    def _title(self) -> str:
        return f"A plan for {len(self.bits)} layers in groups of {self.group_size}"

    def _shown(self) -> list[Record]:
        counts = Counter((name.rpartition(".")[2], bits) for name, bits in self.bits.items())
        widths = sorted(set(self.bits.values()))
        kinds = dict.fromkeys(kind for kind, _ in counts)
        return [{"layers": kind} | {f"{bits}-bit": counts[kind, bits] for bits in widths} for kind in kinds]
