"""A LoRA adapter as PEFT saves it, made into a GGUF by llama.cpp's converter."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_file
from tmac_py.base.errors import InputError
from tmac_py.base.files import check_downloaded, read_json
from tmac_py.base.text import printable
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_build.source import converter_digest, llama_source
from tmac_py.model.argument import CheckpointFiles, Model
from tmac_py.model.hub import HubId, download_config

_CONFIG, _WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
# llama.cpp has no place for what these add, and its converter would drop most of them without a word.
_UNSUPPORTED = (
    *("alora_invocation_tokens", "alpha_pattern", "fan_in_fan_out", "layer_replication", "lora_bias"),
    *("modules_to_save", "target_parameters", "trainable_token_indices", "use_dora", "use_qalora"),
)
_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq")
_MERGE = "Merge it into the model with PEFT's merge_and_unload(), and give that checkpoint"


def _plain_config(folder: Path) -> dict[str, Any]:
    """One whose scale is lora_alpha / r, which is all that llama.cpp knows."""
    config = read_json(folder / _CONFIG)
    is_plain = {key: not config.get(key) for key in _UNSUPPORTED} | {
        "peft_type": config.get("peft_type", "LORA") == "LORA",
        "bias": config.get("bias", "none") == "none",
        "init_lora_weights": not str(config.get("init_lora_weights")).startswith(_CHANGE_THE_BASE),
        "rank_pattern": not (config.get("rank_pattern") and config.get("use_rslora")),
    }
    if key := next((key for key, value in is_plain.items() if not value), None):
        raise InputError(f"llama.cpp cannot apply the adapter {folder}, whose {key} is {config[key]!r}", _MERGE)
    if not all(type(config.get(key)) in (int, float) and config[key] > 0 for key in ("r", "lora_alpha")):
        raise InputError(f"{folder / _CONFIG} lacks a positive number for r or lora_alpha", "Save the adapter again")
    return config | {"lora_alpha": config["lora_alpha"] * (math.sqrt(config["r"]) if config.get("use_rslora") else 1)}


def _base_config(folder: Path, stated: object, model: Model) -> dict[str, Any]:
    """The converter orders the adapter's rows as it does those of this architecture."""
    if isinstance(model, CheckpointFiles):
        path = model.folder / "config.json"
    elif not (path := Path(str(stated), "config.json").expanduser()).is_file():
        if not ((hub_id := HubId.parse(str(stated))) and (fetched := download_config(hub_id))):
            raise InputError(
                f"The adapter's base model, {stated}, is neither a folder here nor on the hub",
                f"Set base_model_name_or_path in {folder / _CONFIG} to one; only its config.json is read",
            )
        path = fetched
    return {key: value for key, value in read_json(path).items() if key != "quantization_config"}


def as_gguf(adapter: Path, model: Model, checkout: Path | None) -> Path:
    """`adapter` itself, unless it is PEFT's folder or a file in one."""
    folder = adapter.parent if adapter.name in (_CONFIG, *_WEIGHTS) else adapter
    if not (folder / _CONFIG).is_file():
        return adapter
    if not (weights := next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)):
        raise InputError(f"The adapter {folder} has no {_WEIGHTS[0]}", "Download or save it again")
    check_downloaded(weights)
    config = _plain_config(folder)
    base = _base_config(folder, config.get("base_model_name_or_path"), model)

    def make(entry: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="tmac-") as scratch:
            Path(scratch, _CONFIG).write_text(json.dumps(config))
            Path(scratch, "config.json").write_text(json.dumps(base))
            Path(scratch, weights.name).symlink_to(weights.resolve())
            script, output = str(llama_source(checkout) / "convert_lora_to_gguf.py"), str(entry / "adapter.gguf")
            command = [sys.executable, "-B", script, scratch, "--base", scratch, "--outfile", output]
            result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if result.returncode:
            said = printable(result.stderr.strip().rpartition("\n")[2][-400:])
            raise InputError(f"llama.cpp's converter cannot read the adapter {folder}: {said}", _MERGE)

    code = digest_code(__name__, libraries=("torch", "transformers")), converter_digest(checkout)
    key = digest(digest_file(weights), config, base, code)
    return cache.entry(f"models/adapter-{key}", make, f"Converting {folder.name}", [weights]) / "adapter.gguf"


def check_applies(adapter: ModelFile, model: ModelFile) -> None:
    """A tied embedding is one tensor to llama.cpp, which then crashes or fails on an adapter of either of its uses."""
    if model.is_tied and any(info.role in ("token_embd", "output") for info in adapter.container.tensors):
        raise InputError("llama.cpp cannot apply an adapter to an embedding that is also the output layer", _MERGE)
