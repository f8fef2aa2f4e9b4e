"""What a MODEL argument means. Every command and function that takes one asks here."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.base.progress import working
from tmac_py.checkpoints.weight_files import files_read_from, is_weight_file
from tmac_py.formats.container import is_gguf
from tmac_py.model.presets import presets

_WANTED = ["*.json", "*.safetensors", "*.jinja", "tokenizer.model", "merges.txt"]
_UNWANTED = ["*/*", "consolidated*", "optimizer*"]  # other exports of the same weights, and training's state


@dataclass(frozen=True, slots=True)
class GgufFile:
    path: Path


@dataclass(frozen=True, slots=True)
class CheckpointFiles:
    path: Path
    """A folder, or the file of weights that is meant in one."""
    name: str
    """As its users call the model."""


@dataclass(frozen=True, slots=True)
class Preset:
    name: str


@functools.cache
def _download(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        with working(f"Downloading {hub_id}"):
            folder = Path(snapshot_download(hub_id, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
            if not any(folder.glob("*.safetensors")):
                snapshot_download(hub_id, allow_patterns=["*.bin", "*.pt"], ignore_patterns=_UNWANTED)
        return folder
    except Exception as error:  # the client raises its HTTP library's errors too
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{hub_id} is no folder here, and the hub did not serve it ({reason})",
            "Check the name and the network; a gated model needs `hf auth login`",
        ) from None


def identify(model: str | Path) -> GgufFile | CheckpointFiles:
    """A path comes first, and then a hub id, which is downloaded. Any file that is no checkpoint's counts as a GGUF,
    whose reader says what is wrong with it."""
    path = Path(model).expanduser()
    if path.is_dir():
        return CheckpointFiles(path, path.resolve().name)
    if is_weight_file(path):
        return CheckpointFiles(path, path.parent.resolve().name)
    if path.is_file():
        return identify(path.parent) if path.suffix == ".json" and not is_gguf(path) else GgufFile(path)
    if path.exists():
        raise InputError(f"{path} is no plain file or folder", "Give a checkpoint folder or a GGUF file")
    if preset := presets().get(str(model)):
        example = f", such as {preset['hub']}" if "hub" in preset else ""
        raise InputError(f"{model} is a preset, which has shapes but no weights", f"Give a checkpoint{example}")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(model), re.ASCII) or path.suffix == ".gguf":
        raise InputError(
            f"{model} does not exist", "Give a checkpoint folder, a GGUF file or a hub id such as OWNER/NAME"
        )
    return CheckpointFiles(_download(str(model)), path.name)


def files_of(found: GgufFile | CheckpointFiles | Preset) -> list[Path]:
    """Those that no output may replace."""
    if isinstance(found, CheckpointFiles):
        return files_read_from(found.path if found.path.is_dir() else found.path.parent)
    return [found.path] if isinstance(found, GgufFile) else []


def identify_shapes(model: str | Path) -> GgufFile | CheckpointFiles | Preset:
    """For work that needs no weights, and so takes a preset too."""
    name, path = str(model), Path(model).expanduser()
    if path.exists() or "/" in name or path.suffix:
        return identify(model)
    if name not in presets():
        raise InputError(
            f"{name} does not exist, and is no preset", f"Give a checkpoint, a GGUF or one of {', '.join(presets())}"
        )
    return Preset(name)
