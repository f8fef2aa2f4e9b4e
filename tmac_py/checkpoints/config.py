"""The quantization settings that are spread over a checkpoint's JSON files."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, Self

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_json
from tmac_py.checkpoints.layer_format import OTHER_RELEASE

_OLD_NAMES = {"w_bit": "bits", "q_group_size": "group_size", "format": "checkpoint_format", "method": "quant_method"}
_TYPES = {"bits": int, "group_size": int, "sym": bool, "checkpoint_format": str, "quant_method": str}


class ZeroRule(Enum):
    """How stored fields become zero points. GPTQ v1 stores them minus one, and its producers disagree on how."""

    AS_STORED = auto()
    ADD_TO_FIELDS = auto()
    ADD_TO_WORDS = auto()


@dataclass(frozen=True)
class GptqConfig:
    settings: dict[str, Any]
    stored_prefix: str = "model."
    """What the settings have in place of "model." in a module's name, which differs inside a multimodal wrapper."""

    @classmethod
    def checked(cls, settings: dict[str, Any], stored_prefix: str = "model.") -> Self:
        config = cls(settings, stored_prefix)
        if (method := settings.get("quant_method", "gptq")) != "gptq":
            raise InputError(f"Unsupported checkpoint: its quant_method is {method}", OTHER_RELEASE)
        layout = "marlin" if settings.get("is_marlin_format") else config.format
        if layout not in ("gptq", "gptq_v2"):
            raise InputError(
                f"Unsupported checkpoint: it is in the {layout} layout, not gptq or gptq_v2", OTHER_RELEASE
            )
        return config

    @property
    def format(self) -> str:
        return str(self.settings.get("checkpoint_format", "gptq"))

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
        """A setting after the first override that matches the module."""
        name = re.sub(r"^model\.", self.stored_prefix, name)
        if isinstance(own := self.settings.get("extra_config"), dict) and isinstance(own.get(name), dict):
            return own[name].get(key, self.settings.get(key))
        dynamic = self.settings.get("dynamic")
        for pattern, overrides in dynamic.items() if isinstance(dynamic, dict) else ():
            try:
                if not pattern.startswith("-:") and re.match(pattern.removeprefix("+:"), name):
                    return _normalised(overrides, f"`dynamic` {pattern!r}").get(key, self.settings.get(key))
            except re.error:
                raise InputError(f"The `dynamic` setting {pattern!r} is malformed", "Correct the config") from None
        return self.settings.get(key)


def _normalised(settings: Any, origin: str) -> dict[str, Any]:
    if not isinstance(settings, dict):
        raise InputError(f"The quantization settings in {origin} are not a JSON object", "Correct them")
    settings = {key.strip().lower(): value for key, value in settings.items()}
    renamed = {_OLD_NAMES[key]: value for key, value in settings.items() if key in _OLD_NAMES}
    present = {key: value for key, value in (renamed | settings).items() if value is not None}
    for key, kind in _TYPES.items():
        if key in present and not isinstance(present[key], kind):
            raise InputError(f"{key} in {origin} is {present[key]!r}", f"Make it a JSON {kind.__name__}")
    return {key: value.strip().lower() if _TYPES.get(key) is str else value for key, value in present.items()}


def _as_its_layout(settings: dict[str, Any]) -> dict[str, Any]:
    """AutoRound writes other projects' layouts under a quant_method of its own, and early AWQ names no method."""
    if "auto-round" not in settings.get("quant_method", "").replace("_", "-"):
        return ({"quant_method": "awq"} if "zero_point" in settings else {}) | settings
    packing = str(settings.get("packing_format") or settings.get("backend") or "auto")
    words = set(packing.replace("auto_", "").split(":"))
    if "awq" in words:
        layout = {"quant_method": "awq"}
    elif words & {"gptq", "auto"}:
        layout = {"quant_method": "gptq", "checkpoint_format": "gptq"}
    elif words <= {"round", "gptqmodel", "exllamav2", "triton", "tritonv2"}:
        layout = {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}
    else:
        layout = {"quant_method": packing}
    return settings | layout | {"provider": "auto-round"}


def quantization_settings(folder: Path, model_config: dict[str, Any]) -> dict[str, Any] | None:
    names = ("quantize_config.json", "quant_config.json", "quantization_config.json")
    sources = {name: read_json(folder / name) for name in names if (folder / name).is_file()}
    if model_config.get("quantization_config") is not None:
        sources["config.json"] = model_config["quantization_config"]
    elif isinstance(model_config.get("quantization"), dict):  # MLX's
        sources["config.json"] = model_config["quantization"]
    merged: dict[str, Any] = {}
    for origin, settings in sources.items():
        for key, value in _normalised(settings, origin).items():
            if merged.setdefault(key, value) != value and key in _TYPES:
                raise InputError(
                    f"The config files disagree: {key} is {merged[key]!r} in one and {value!r} in {origin}",
                    "Correct the wrong one",
                )
            merged[key] = merged[key] or value  # a setting that one file turns on is not hidden by another
    return _as_its_layout(merged) if sources else None
