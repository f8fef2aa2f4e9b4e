"""Models in Ollama's local store: ollama:NAME, with NAME as `ollama list` shows it."""

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_json, read_text
from tmac_py.formats.container import Container, read_container

PREFIX = "ollama:"
_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama")
_USUAL_HOME = ("registry.ollama.ai", "library")
_LAYER = "application/vnd.ollama.image."
# Ollama's converter writes these in a dialect of its own, which only its patched llama.cpp translates.
_WITH_A_DIALECT = re.compile(r"gemma(3n?|4)|qwen(35|3next|3vl|25vl).*|lfm2|mistral3|llama4|gptoss|olmo3|laguna")
_NAMES_SHOWN = 20


@dataclass(frozen=True, slots=True)
class OllamaModel:
    name: str
    weights: Path
    adapters: list[Path]
    system_prompt: str | None
    has_template: bool
    """Ollama's own."""
    has_gguf_template: bool


def _manifests() -> dict[str, Path]:
    """By short name in lower case, as Ollama ignores case. The user's own store comes before the service's."""
    found: dict[str, Path] = {}
    for store in [stated] if (stated := os.environ.get("OLLAMA_MODELS", "").strip("\"' ")) else _STORES:
        if os.access(folder := Path(store).expanduser() / "manifests", os.R_OK | os.X_OK):
            for path in sorted(folder.glob("*/*/*/*")):
                found.setdefault(_short_name("/".join(path.parts[-4:-1]) + f":{path.name}"), path)
    return found


def _short_name(name: str) -> str:
    name = name.lower().removeprefix("https://")
    for part in _USUAL_HOME:
        name = name.removeprefix(f"{part}/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _blobs(manifest: Path, name: str, kind: str) -> list[Path]:
    damaged = InputError(f"Ollama's copy of {name} is incomplete or damaged ({manifest})", f"Run `ollama pull {name}`")
    try:
        digests = [x["digest"] for x in read_json(manifest)["layers"] or () if x["mediaType"] == _LAYER + kind]
        hashes = [re.findall(r"^sha256[:-]([0-9a-fA-F]{64})$", digest)[0] for digest in digests]
    except (KeyError, TypeError, IndexError):
        raise damaged from None
    blobs = [manifest.parents[4] / f"blobs/sha256-{own}" for own in hashes]
    if not all(map(Path.is_file, blobs)):
        raise damaged
    return blobs


def _check_dialect(weights: Container, name: str) -> None:
    """llama.cpp would refuse some such files, and misread the positions or the text of others."""
    is_own_conversion = "general.type" not in weights.metadata  # llama.cpp's converter always writes it
    is_bpe = weights.get("tokenizer.ggml.model") == "gpt2"
    lacks_splitting = is_bpe and weights.get("tokenizer.ggml.pre", "default") == "default"
    is_llama_3 = b"<|start_header_id|>" in weights.get("tokenizer.ggml.tokens", [])
    if (is_own_conversion and _WITH_A_DIALECT.fullmatch(weights.get("general.architecture", ""))) or (
        lacks_splitting and is_llama_3
    ):
        raise InputError(
            f"Ollama's file of {name} is in a dialect of GGUF that only Ollama reads correctly",
            "Run Ollama itself on the kernels, by `tmac plugin -- ollama serve`; or give a GGUF from the hub",
        )


def find_in_ollama(argument: str) -> OllamaModel:
    manifests, name = _manifests(), _short_name(argument.removeprefix(PREFIX))
    if name not in manifests:
        known = ", ".join(sorted(manifests)[:_NAMES_SHOWN])
        raise InputError(
            f"Ollama's store has no model {name}",
            f"Pull it with Ollama, or give one of {known}" if known else "Pull it, or set OLLAMA_MODELS to the store",
        )
    weights, adapters, system, template = (
        _blobs(manifests[name], name, kind) for kind in ("model", "adapter", "system", "template")
    )
    if len(weights) != 1:
        raise InputError(f"{name} is not one GGUF: it may be a cloud model, or for MLX", "Give another of its tags")
    _check_dialect(container := read_container(weights[0]), name)
    system_prompt = read_text(system[0], 16) if system else None
    templates = bool(template), bool(container.get("tokenizer.chat_template"))
    return OllamaModel(name.removesuffix(":latest"), weights[0], adapters, system_prompt, *templates)


def usable_system_prompt(model: OllamaModel) -> str | None:
    """Ollama's templates are Go's, which llama.cpp cannot render. So only the GGUF's own can hold a system prompt."""
    if model.has_gguf_template:
        return model.system_prompt
    if model.has_template or model.system_prompt:
        cause = f"The GGUF of {model.name} has no chat template, and tmac cannot use Ollama's, nor its system prompt"
        warnings.warn(f"{cause}. To keep them, run `tmac plugin -- ollama serve`.", stacklevel=2)
    return None
