"""A checkpoint's JSON files, and the GPTQ settings spread over them."""

import json
import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from tmac_py.errors import InputError
from tmac_py.files import read_text

_OLD_NAMES = {"w_bit": "bits", "q_group_size": "group_size", "format": "checkpoint_format", "method": "quant_method"}
_TYPES = {"bits": int, "group_size": int, "sym": bool, "checkpoint_format": str, "quant_method": str}
_OTHER_LAYOUT = "Use the model's GPTQ release, or its float weights with --bits"


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path, max_mib=64))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}", "Correct it, or download it again"
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object", "Download it again")
    return content


class ZeroRule(Enum):
    """How stored fields become zero points. GPTQ v1 stores them minus one, and its producers disagree on how."""

    AS_STORED = auto()
    ADD_TO_FIELDS = auto()
    ADD_TO_WORDS = auto()


@dataclass(frozen=True)
class GptqConfig:
    settings: dict[str, Any]

    @property
    def format(self) -> str:
        return str(self.settings.get("checkpoint_format", "gptq")).lower()

    @property
    def producer(self) -> str:
        """Empty for AutoGPTQ, which does not sign its files."""
        meta = self.settings.get("meta")
        names = (meta.get("quantizer") if isinstance(meta, dict) else None) or self.settings.get("provider") or ""
        return " ".join(map(str, names)) if isinstance(names, list) else str(names)

    def zero_rule(self, bits: int) -> ZeroRule:
        if self.format == "gptq_v2":
            return ZeroRule.AS_STORED
        gptqmodel = re.search(r"gptqmodel(?::v?(\d+))?", self.producer.lower())
        if not gptqmodel or (bits == 3 and int(gptqmodel[1] or 0) >= 7):
            return ZeroRule.ADD_TO_FIELDS
        return ZeroRule.ADD_TO_WORDS

    def of_module(self, name: str, key: str) -> Any:
        """A setting after the first `dynamic` override that matches the module."""
        dynamic = self.settings.get("dynamic")
        for pattern, overrides in dynamic.items() if isinstance(dynamic, dict) else ():
            try:
                if not pattern.startswith("-:") and re.match(pattern.removeprefix("+:"), name):
                    return overrides.get(key, self.settings.get(key))
            except (re.error, AttributeError):
                raise InputError(f"The `dynamic` setting {pattern!r} is malformed", "Correct the config") from None
        return self.settings.get(key)


def _normalised(settings: Any, origin: str) -> dict[str, Any]:
    if not isinstance(settings, dict):
        raise InputError(f"The quantization settings in {origin} are not a JSON object", "Correct them")
    renamed = {_OLD_NAMES[key]: value for key, value in settings.items() if key in _OLD_NAMES}
    present = {key: value for key, value in (renamed | settings).items() if value is not None}
    for key, kind in _TYPES.items():
        if key in present and not isinstance(present[key], kind):
            raise InputError(f"{key} in {origin} is {present[key]!r}", f"Make it a JSON {kind.__name__}")
    return present


def read_gptq_config(folder: Path, model_config: dict[str, Any]) -> GptqConfig | None:
    names = ("quantize_config.json", "quant_config.json", "quantization_config.json")
    sources = {name: read_json(folder / name) for name in names if (folder / name).is_file()}
    if model_config.get("quantization_config") is not None:
        sources["config.json"] = model_config["quantization_config"]
    merged: dict[str, Any] = {}
    for origin, settings in sources.items():
        for key, value in _normalised(settings, origin).items():
            if merged.setdefault(key, value) != value and key in _TYPES:
                raise InputError(
                    f"The config files disagree: {key} is {merged[key]!r} in one and {value!r} in {origin}",
                    "Correct the wrong one",
                )
    if not sources:
        return None
    config = GptqConfig(merged)
    method = merged.get("quant_method", "awq" if "zero_point" in merged else "gptq").lower()
    if method != "gptq":
        raise InputError(f"Unsupported checkpoint: its quant_method is {method}, not gptq", _OTHER_LAYOUT)
    layout = "marlin" if merged.get("is_marlin_format") else config.format
    if layout not in ("gptq", "gptq_v2"):
        raise InputError(f"Unsupported checkpoint: it is in the {layout} layout, not gptq or gptq_v2", _OTHER_LAYOUT)
    return config
