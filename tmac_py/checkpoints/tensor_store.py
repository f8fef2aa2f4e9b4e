"""The tensors of safetensors files and of PyTorch's pickles, read one at a time."""

import functools
import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from tmac_py.base.digests import digest_code, remembered
from tmac_py.base.errors import InputError
from tmac_py.base.files import check_downloaded
from tmac_py.base.holes import Extent, check_no_holes
from tmac_py.checkpoints.weight_files import DOWNLOAD
from tmac_py.values.weights import Array

FLOAT_TYPES = ("F16", "BF16", "F32", "F64")
WORD_BITS = {f"{sign}{bits}": bits for sign in "IU" for bits in (8, 16, 32, 64)}
_TORCH_PREFIXES = {"bfloat": "BF", "float": "F", "uint": "U", "int": "I"}


@dataclass(frozen=True, slots=True)
class Stored:
    file: Path
    shape: tuple[int, ...]
    dtype: str
    """As safetensors spells it."""
    key: str = ""
    """Its name in the file."""
    offset: int = 0

    @property
    def nbytes(self) -> int:
        """For float and integer types only."""
        return math.prod(self.shape) * int(self.dtype.lstrip("BFIU")) // 8


def _listing(file: Path) -> dict[str, Stored]:
    """The library checks the header. Tensors are then read by their offsets, since it would parse it again for each."""
    try:
        with safe_open(file, framework="np"), file.open("rb") as content:
            header = json.loads(content.read(int.from_bytes(content.read(8), "little")))
            start = content.tell()
    except SafetensorError as error:
        raise InputError(f"{file} is truncated or damaged ({error})", DOWNLOAD) from None
    header.pop("__metadata__", None)
    return {
        name: Stored(file, tuple(x["shape"]), x["dtype"], name, start + x["data_offsets"][0])
        for name, x in sorted(header.items())
    }


def _check_no_holes(file: Path) -> str:
    known = [
        x for x in _listing(file).values() if x.dtype in FLOAT_TYPES or x.key.endswith(("qweight", "weight_packed"))
    ]
    rows = {x.key: x.nbytes // math.prod(x.shape[:-1]) for x in known if x.shape[1:] and x.nbytes}
    check_no_holes(file, [Extent(x.key, x.offset, x.nbytes, rows.get(x.key, 0)) for x in known])
    return "whole"


def _read_at_offset(stored: Stored, rows: slice | None) -> Array:
    import ml_dtypes  # slow, so it waits until a tensor is read

    kind = ml_dtypes.bfloat16 if stored.dtype == "BF16" else f"<{stored.dtype[0].lower()}{int(stored.dtype[1:]) // 8}"
    shape, offset = stored.shape, stored.offset
    if rows is not None:
        start, stop, _ = rows.indices(shape[0])
        shape, offset = (stop - start, *shape[1:]), offset + start * stored.nbytes // shape[0]
    values = np.fromfile(stored.file, kind, math.prod(shape), offset=offset)
    if values.size != math.prod(shape):
        raise InputError(f"{stored.file} changed while it was read", "Wait until it is complete, and try again")
    return values.reshape(shape)


def _unpickled(file: Path) -> dict[str, Any]:
    import torch

    try:
        # `weights_only` builds tensors and plain containers, and refuses to call anything else.
        content = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except Exception as error:  # a damaged pickle fails in every way
        if "Unsupported global" in str(error) or "unsupported GLOBAL" in str(error):
            raise InputError(
                f"{file} is a pickle that holds more than tensors, so reading it could run its author's code",
                "If you trust it, load it yourself and save its state_dict as safetensors",
            ) from None
        raise InputError(f"{file} is truncated, damaged or no PyTorch file", DOWNLOAD) from None
    for key in ("state_dict", "model"):
        content = content[key] if isinstance(content, dict) and isinstance(content.get(key), dict) else content
    items = content.items() if isinstance(content, dict) else ()
    if not (tensors := {str(name): value for name, value in items if isinstance(value, torch.Tensor)}):
        raise InputError(f"{file} holds no state dict", "Give the file that has the model's weights")
    return tensors


def _torch_dtype(tensor: Any) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    return next(
        (name.replace(word, short, 1) for word, short in _TORCH_PREFIXES.items() if name.startswith(word)), name
    )


class TensorStore:
    def __init__(self, files: Sequence[Path]) -> None:
        self.index: dict[str, Stored] = {}
        self._pickle = functools.lru_cache(2)(_unpickled)  # a layer's tensors may lie in two shards
        for file in files:
            if not file.is_file():
                raise InputError(f"The checkpoint's file {file} is missing", DOWNLOAD)
            for name, stored in self._list(file).items():
                if name in self.index:
                    raise InputError(
                        f"{name} is in both {self.index[name].file.name} and {file.name}",
                        "Keep one checkpoint in the folder",
                    )
                self.index[name] = stored

    def _list(self, file: Path) -> dict[str, Stored]:
        check_downloaded(file)
        if file.suffix == ".safetensors":
            return _listing(file)
        return {name: Stored(file, tuple(x.shape), _torch_dtype(x), name) for name, x in self._pickle(file).items()}

    def check_whole(self) -> None:
        """Each file is read once. Where the tensors of a pickle lie is not known."""
        for file in {stored.file for stored in self.index.values() if stored.file.suffix == ".safetensors"}:
            remembered([file], digest_code(__name__), functools.partial(_check_no_holes, file), f"Checking {file.name}")

    def read(self, name: str, rows: slice | None = None) -> Array:
        stored = self.index[name]
        if stored.dtype not in (*FLOAT_TYPES, *WORD_BITS):
            raise InputError(f"Unsupported checkpoint: {name} is {stored.dtype}", "Use a GPTQ or float16 release")
        if stored.file.suffix == ".safetensors":
            return _read_at_offset(stored, rows)
        import ml_dtypes
        import torch

        tensor = self._pickle(stored.file)[stored.key].detach()[... if rows is None else rows]
        if stored.dtype == "BF16":
            return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
        return np.asarray(tensor.numpy())
