"""The data folders: beside the package in a checkout, inside it in a wheel."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
KERNELS, MODELS, TUNING = _ROOT / "kernels", _ROOT / "models", _ROOT / "tuning"
PREBUILT = _PACKAGE / "data/prebuilt"
"""Only a release wheel has it: entries of the cache, under their usual names."""


@cache
def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))
