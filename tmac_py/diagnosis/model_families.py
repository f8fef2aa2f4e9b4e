"""Model families and their prompt templates."""

import re
from dataclasses import dataclass
from pathlib import Path

from tmac_py.base.resources import read_toml


@dataclass(frozen=True, slots=True)
class ModelFamily:
    name: str
    vocabularies: list[int]
    words: list[str]
    markers: list[str]
    template: str
    decoders: list[str]


MODEL_FAMILIES = [
    ModelFamily(name, **fields) for name, fields in read_toml(Path(__file__).with_name("model_families.toml")).items()
]


def family_of_vocabulary(size: object) -> ModelFamily | None:
    return next((family for family in MODEL_FAMILIES if size in family.vocabularies), None)


def family_of_name(file_name: str) -> ModelFamily | None:
    plain = re.sub(r"[-_. ]", "", file_name.lower())
    return next((family for family in MODEL_FAMILIES if any(word in plain for word in family.words)), None)


def markers_in(prompt: str) -> dict[str, ModelFamily]:
    return {marker: family for family in MODEL_FAMILIES for marker in family.markers if marker in prompt}
