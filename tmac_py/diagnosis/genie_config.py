"""Genie's two configs: the dialog's, and the HTP backend's that it names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_json

TOKENIZER, EXTENSIONS, BINARIES = "tokenizer.path", "engine.backend.extensions", "engine.model.binary.ctx-bins"


def dig(value: Any, path: str) -> Any:
    """None wherever the config has another shape. A list stands for its first item."""
    for key in path.split("."):
        value = value[0] if isinstance(value, list) and value else value
        value = value.get(key) if isinstance(value, dict) else None
    return value


@dataclass(frozen=True, slots=True)
class Config:
    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        config = cls(path, read_json(path))
        if not config.is_dialog and not config.content.keys() & {"devices", "graphs"}:
            raise InputError(
                f'{path} has neither "dialog" nor "devices", in small letters, so it is no config of Genie\'s',
                "Give the dialog config or the HTP config; `tmac inspect` checks a checkpoint",
            )
        return config

    @property
    def is_dialog(self) -> bool:
        return "dialog" in self.content

    def setting(self, path: str) -> Any:
        return dig(self.content, f"{'dialog' if self.is_dialog else 'devices'}.{path}")

    def files(self, path: str) -> list[Path]:
        """One that has a path on the device is looked for beside the config."""
        names = value if isinstance(value := self.setting(path), list) else [value]
        named = [self.path.parent / name for name in names if isinstance(name, str) and name and "\0" not in name]
        return [file if file.exists() else self.path.parent / file.name for file in named]
