"""Model families and their prompt templates."""

import re
from dataclasses import dataclass
from pathlib import Path

from tmac_py.resources import read_toml


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    vocabularies: list[int]
    words: list[str]
    markers: list[str]
    template: str
    decoders: list[str]


FAMILIES = [Family(name, **fields) for name, fields in read_toml(Path(__file__).with_name("families.toml")).items()]


def family_of_vocabulary(size: object) -> Family | None:
    return next((family for family in FAMILIES if size in family.vocabularies), None)


def family_of_name(file_name: str) -> Family | None:
    plain = re.sub(r"[-_. ]", "", file_name.lower())
    return next((family for family in FAMILIES if any(word in plain for word in family.words)), None)


def markers_in(prompt: str) -> dict[str, Family]:
    return {marker: family for family in FAMILIES for marker in family.markers if marker in prompt}
