"""What a MODEL argument names. A command or a public function identifies it once, and passes the result down."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.weight_files import files_read_from, is_weight_file
from tmac_py.formats.container import Container, is_gguf
from tmac_py.formats.gguf_kind import read_model
from tmac_py.formats.model_file import describes_itself
from tmac_py.formats.split import files_beside
from tmac_py.model import ollama
from tmac_py.model.hub import HubId, download
from tmac_py.model.presets import Preset, presets


@dataclass(frozen=True)
class GgufFile:
    path: Path
    name: str
    """Without a folder or a suffix."""
    argument: str = field(compare=False)
    """As the user wrote it, for messages."""
    in_ollama: ollama.OllamaModel | None = field(default=None, compare=False)

    @classmethod
    def at(cls, path: Path) -> "GgufFile":
        return cls(path, path.stem, str(path))

    @property
    def files(self) -> list[Path]:
        """Those that no output may replace."""
        return files_beside(self.path)

    @cached_property
    def container(self) -> Container:
        return read_model(self.path)

    @property
    def needs_tilings(self) -> bool:
        """Whether any INT_N tensors in it can be read only with a kcfg, as those in T-MAC's files."""
        return not describes_itself(self.container)


@dataclass(frozen=True)
class CheckpointFiles:
    path: Path
    """A folder, or the file of weights that is meant in one."""
    name: str
    argument: str = field(compare=False)
    needs_tilings = False

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def files(self) -> list[Path]:
        return files_read_from(self.folder)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.path)


Model: TypeAlias = GgufFile | CheckpointFiles


def _on_disk(path: Path, argument: str) -> Model:
    """Any file that is no checkpoint's counts as a GGUF, whose reader says what is wrong with it."""
    if path.is_dir():
        return CheckpointFiles(path, path.resolve().name, argument)
    if is_weight_file(path):
        return CheckpointFiles(path, path.parent.resolve().name, argument)
    if not path.is_file():
        raise InputError(f"{path} is no plain file or folder", "Give a checkpoint folder or a GGUF file")
    if path.suffix == ".json" and not is_gguf(path):
        return _on_disk(path.parent, argument)
    return GgufFile(path, path.stem, argument)


def identify(model: str | Path) -> Model:
    """A path comes first, then a name of Ollama's, and then a hub id, which is downloaded."""
    argument, path = str(model), Path(model).expanduser()
    if path.exists():
        return _on_disk(path, argument)
    if argument.startswith(ollama.PREFIX):
        stored = ollama.find_in_ollama(argument)
        return GgufFile(stored.weights, stored.name, argument, stored)
    if preset := presets().get(argument):
        example = f", such as {preset['hub']}" if "hub" in preset else ""
        raise InputError(f"{model} is a preset, which has shapes but no weights", f"Give a checkpoint{example}")
    if not (hub_id := HubId.parse(argument)):
        raise InputError(
            f"{model} does not exist", "Give a checkpoint folder, a GGUF file or a hub id such as OWNER/NAME"
        )
    if (found := download(hub_id)).is_dir():
        return CheckpointFiles(found, hub_id.repository.partition("/")[2], argument)
    return GgufFile(found, found.stem, argument)


def identify_shapes(model: str | Path) -> Model | Preset:
    """For work that needs no weights, and so takes a preset too."""
    name, path = str(model), Path(model).expanduser()
    if path.exists() or (name not in presets() and ("/" in name or ":" in name or path.suffix)):
        return identify(model)
    if name not in presets():
        raise InputError(
            f"{name} does not exist, and is no preset", f"Give a checkpoint, a GGUF or one of {', '.join(presets())}"
        )
    return Preset(name)
