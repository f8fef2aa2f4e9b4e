"""What a MODEL argument means. Every command and function that takes one asks here."""

from dataclasses import dataclass
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.weight_files import files_read_from, is_weight_file
from tmac_py.formats.container import is_gguf
from tmac_py.formats.split import files_beside
from tmac_py.model import ollama
from tmac_py.model.hub import HubId, download
from tmac_py.model.presets import Preset, presets


@dataclass(frozen=True, slots=True)
class GgufFile:
    path: Path
    name: str


@dataclass(frozen=True, slots=True)
class CheckpointFiles:
    path: Path
    """A folder, or the file of weights that is meant in one."""
    name: str
    """As its users call the model."""


def identify(model: str | Path) -> GgufFile | CheckpointFiles:
    """A path comes first, and then a name of Ollama's, or a hub id, which is downloaded. Any file that is no
    checkpoint's counts as a GGUF, whose reader says what is wrong with it."""
    path = Path(model).expanduser()
    if path.is_dir():
        return CheckpointFiles(path, path.resolve().name)
    if is_weight_file(path):
        return CheckpointFiles(path, path.parent.resolve().name)
    if path.is_file():
        return identify(path.parent) if path.suffix == ".json" and not is_gguf(path) else GgufFile(path, path.stem)
    if path.exists():
        raise InputError(f"{path} is no plain file or folder", "Give a checkpoint folder or a GGUF file")
    if str(model).startswith(ollama.PREFIX):
        stored = ollama.find_in_ollama(str(model))
        return GgufFile(stored.weights, stored.name)
    if preset := presets().get(str(model)):
        example = f", such as {preset['hub']}" if "hub" in preset else ""
        raise InputError(f"{model} is a preset, which has shapes but no weights", f"Give a checkpoint{example}")
    if not (hub_id := HubId.parse(str(model))):
        raise InputError(
            f"{model} does not exist", "Give a checkpoint folder, a GGUF file or a hub id such as OWNER/NAME"
        )
    found = download(hub_id)
    return (
        CheckpointFiles(found, hub_id.repository.partition("/")[2]) if found.is_dir() else GgufFile(found, found.stem)
    )


def files_of(found: GgufFile | CheckpointFiles | Preset) -> list[Path]:
    """Those that no output may replace."""
    if isinstance(found, CheckpointFiles):
        return files_read_from(found.path if found.path.is_dir() else found.path.parent)
    return files_beside(found.path) if isinstance(found, GgufFile) else []


def identify_shapes(model: str | Path) -> GgufFile | CheckpointFiles | Preset:
    """For work that needs no weights, and so takes a preset too."""
    name, path = str(model), Path(model).expanduser()
    if path.exists() or (name not in presets() and ("/" in name or ":" in name or path.suffix)):
        return identify(model)
    if name not in presets():
        raise InputError(
            f"{name} does not exist, and is no preset", f"Give a checkpoint, a GGUF or one of {', '.join(presets())}"
        )
    return Preset(name)
