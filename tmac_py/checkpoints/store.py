"""The tensors of a folder of safetensors files, read one at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (lets NumPy hold bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from tmac_py.checkpoints.config import read_json
from tmac_py.errors import InputError
from tmac_py.weights import Array

FLOAT_TYPES = ("F16", "BF16", "F32", "F64")
_DOWNLOAD = "Download the checkpoint again (in a git clone, run `git lfs pull`)"


@dataclass(frozen=True, slots=True)
class Stored:
    file: Path
    shape: tuple[int, ...]
    dtype: str


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    """Opened for each read, so that the pages of tensors already read do not stay mapped."""
    if not file.is_file():
        raise InputError(f"The checkpoint's file {file} is missing", _DOWNLOAD)
    try:
        with safe_open(file, framework="np") as tensors:
            yield tensors
    except SafetensorError as error:
        raise InputError(f"{file} is truncated or damaged ({error})", _DOWNLOAD) from None


def _files(folder: Path) -> list[Path]:
    indexes = sorted(folder.glob("*.safetensors.index.json"), key=lambda path: not path.name.startswith("model."))
    if indexes:
        weight_map = read_json(indexes[0]).get("weight_map")
        if not isinstance(weight_map, dict) or not weight_map:
            raise InputError(f"{indexes[0]} has no weight_map", _DOWNLOAD)
        return sorted({folder / Path(str(name)).name for name in weight_map.values()})
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    if files := sorted(path for path in folder.glob("*.safetensors") if not path.name.startswith(".")):
        return files
    if pickles := [*folder.glob("*.bin"), *folder.glob("*.pt")]:
        raise InputError(
            f"Unsupported checkpoint: {pickles[0]} is a pickle", "Save it as safetensors, or use a release that is"
        )
    raise InputError(f"{folder} holds no .safetensors file", "Give the folder of a safetensors checkpoint")


class TensorStore:
    def __init__(self, folder: Path) -> None:
        self.index: dict[str, Stored] = {}
        for file in _files(folder):
            with _opened(file) as tensors:
                for name in tensors.keys():  # noqa: SIM118  (it is not a dict)
                    if name in self.index:
                        raise InputError(
                            f"{name} is in both {self.index[name].file.name} and {file.name}",
                            "Keep one checkpoint in the folder",
                        )
                    view = tensors.get_slice(name)
                    self.index[name] = Stored(file, tuple(view.get_shape()), view.get_dtype())

    def read(self, name: str, rows: slice | None = None) -> Array:
        with _opened(self.index[name].file) as tensors:
            return np.asarray(tensors.get_tensor(name) if rows is None else tensors.get_slice(name)[rows])
