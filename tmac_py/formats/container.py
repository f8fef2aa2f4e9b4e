"""The GGUF container. The `gguf` package's reader refuses INT_N's type ids, so the header is parsed here."""

import math
import mmap
import re
import shutil
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from gguf import GGMLQuantizationType, GGUFValue, GGUFValueType, GGUFWriter, dequantize
from numpy.typing import NDArray

from tmac_py.base.errors import InputError, TruncatedModelError
from tmac_py.base.files import check_downloaded, first_bytes, replacing
from tmac_py.base.progress import bar
from tmac_py.formats.ggml_types import stock_bytes
from tmac_py.values.weights import Array

Metadata = dict[str, GGUFValue]
REPACK = "Copy it again, or pack it again with `tmac pack`"
_MAX_HEADER_BYTES, _MAX_ENTRIES, _MAX_ITEMS = 128 << 20, 1 << 16, 1 << 21
_SCALARS = {
    GGUFValueType[name]: code
    for name, code in {
        **{"UINT8": "B", "INT8": "b", "UINT16": "H", "INT16": "h", "UINT32": "I", "INT32": "i"},
        **{"UINT64": "Q", "INT64": "q", "FLOAT32": "f", "FLOAT64": "d", "BOOL": "?"},
    }.items()
}


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    """Rows first, as in NumPy."""
    type_id: int
    offset: int
    """From the start of its file."""
    file: Path

    @property
    def role(self) -> str:
        """As "ffn_down" of "blk.3.ffn_down.weight"."""
        return re.sub(r"^blk\.\d+\.", "", self.name).partition(".")[0]

    @property
    def experts(self) -> int:
        """The matrices in it."""
        return math.prod(self.shape[:-2])


@dataclass(frozen=True)
class Container:
    path: Path
    metadata: Metadata
    tensors: list[TensorInfo]
    alignment: int
    size: int

    @property
    def files(self) -> list[Path]:
        """Several if it is split."""
        return list(dict.fromkeys([self.path, *(info.file for info in self.tensors)]))

    def get(self, key: str, default: Any = None) -> Any:
        return self.metadata[key].value if key in self.metadata else default

    def read(self, info: TensorInfo, nbytes: int, start: int = 0) -> NDArray[np.uint8]:
        if len(data := np.fromfile(info.file, np.uint8, nbytes, offset=info.offset + start)) < nbytes:
            raise TruncatedModelError(f"{info.file} is truncated: it ends inside {info.name}", REPACK)
        return data

    def read_floats(self, info: TensorInfo, rows: slice) -> Array:
        """Of a stock type. Rows count on through a stack of experts."""
        start, stop, _ = rows.indices(math.prod(info.shape[:-1]))
        row_bytes = stock_bytes(info.shape[-1:], info.type_id)
        blocks = self.read(info, (stop - start) * row_bytes, start * row_bytes).reshape(-1, row_bytes)
        return np.asarray(dequantize(blocks, GGMLQuantizationType(info.type_id)))


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 0

    def count(self, limit: int) -> int:
        if (count := int(self.number("Q"))) > limit:
            raise ValueError
        return count

    def take(self, size: int) -> bytes:
        if self.at + size > _MAX_HEADER_BYTES:
            raise ValueError
        if self.at + size > len(self.data):
            raise EOFError
        self.at += size
        return self.data[self.at - size : self.at]

    def numbers(self, code: str, count: int) -> list[Any]:
        data = self.take(struct.calcsize(code) * count)
        return list(struct.unpack(f"<{count}{code}", data))

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def string(self) -> bytes:
        return self.take(int.from_bytes(self.take(8), "little"))

    def strings(self, count: int) -> list[bytes]:
        """A vocabulary has 100,000 or more, and most commands wait for it, so this loop calls as little as it can."""
        data, at, found = self.data, self.at, []
        end = min(len(data), _MAX_HEADER_BYTES)
        for _ in range(count):
            start = at + 8
            at = start + int.from_bytes(data[at:start], "little")
            if at > end:
                break
            found.append(data[start:at])
        self.take(at - self.at)
        return found

    def value(self) -> GGUFValue:
        kind = GGUFValueType(self.number("I"))
        if kind == GGUFValueType.STRING:
            return GGUFValue(self.string().decode(errors="replace"), kind)
        if kind != GGUFValueType.ARRAY:
            return GGUFValue(self.number(_SCALARS[kind]), kind)
        element, count = GGUFValueType(self.number("I")), self.count(_MAX_ITEMS)
        if element == GGUFValueType.STRING:  # kept as bytes: a token need not be valid UTF-8
            return GGUFValue(self.strings(count), kind, element)
        return GGUFValue(self.numbers(_SCALARS[element], count), kind, element)


def is_gguf(path: Path) -> bool:
    return first_bytes(path, 4) == b"GGUF" or path.suffix == ".gguf"


def _parse(path: Path, cursor: _Cursor) -> Container:
    if cursor.take(4) != b"GGUF" or cursor.number("I") not in (2, 3):
        raise InputError(f"{path} is not a little-endian GGUF file of version 2 or 3", "Make one with `tmac pack`")
    tensor_count, key_count = cursor.count(_MAX_ENTRIES), cursor.count(_MAX_ENTRIES)
    metadata = {cursor.string().decode(): cursor.value() for _ in range(key_count)}
    entries = [
        (
            cursor.string().decode(),
            tuple(cursor.numbers("Q", range(5)[cursor.number("I")])),
            cursor.number("I"),
            cursor.number("Q"),
        )
        for _ in range(tensor_count)
    ]
    alignment = metadata["general.alignment"].value if "general.alignment" in metadata else 32
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError
    start = -(-cursor.at // alignment) * alignment
    tensors = [TensorInfo(name, dims[::-1], type_id, start + offset, path) for name, dims, type_id, offset in entries]
    return Container(path, metadata, tensors, alignment, len(cursor.data))


def read_container(path: Path) -> Container:
    try:
        check_downloaded(path)
        if not path.stat().st_size:
            raise EOFError
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(path, _Cursor(data))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}", "Check the path") from None
    except EOFError:
        raise TruncatedModelError(f"{path} is truncated: it ends inside its header", REPACK) from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} has a damaged header", REPACK) from None


@dataclass(frozen=True, slots=True)
class PendingTensor:
    name: str
    shape: tuple[int, ...]
    type_id: int
    nbytes: int
    pieces: Callable[[], Iterable[Array]]
    """Called only when the tensor's turn comes, so that one tensor is in memory at a time."""


def stock_tensor(name: str, shape: tuple[int, ...], kind: int, pieces: Callable[[], Iterable[Array]]) -> PendingTensor:
    return PendingTensor(name, shape, kind, stock_bytes(shape, kind), pieces)


Accept = Callable[[Path], object]
"""Sees a finished file before it takes its name, and may refuse it by raising."""


def write_model(
    output: Path,
    metadata: Metadata,
    tensors: Sequence[PendingTensor],
    description: str,
    accept: Accept | None = None,
    sources: Iterable[Path] = (),
) -> None:
    with replacing(output, sources) as temporary:
        needed, free = sum(tensor.nbytes for tensor in tensors), shutil.disk_usage(temporary.parent).free
        if needed > free:
            raise InputError(
                f"{output} needs {needed >> 20} MiB, and its disk has {free >> 20} free", "Free some space"
            )
        write_container(temporary, metadata, tensors, description)
        if accept:
            accept(temporary)


def write_container(path: Path, metadata: Metadata, tensors: Sequence[PendingTensor], description: str) -> None:
    writer = GGUFWriter(path, metadata["general.architecture"].value)
    for key, field in metadata.items():
        is_of_the_old_file = key in ("general.architecture", "general.alignment") or key.startswith("split.")
        if not is_of_the_old_file and field.value != []:
            writer.add_key_value(key, field.value, field.type, field.sub_type)
    for tensor in tensors:
        # Any dtype but uint8 makes the writer take the shape and the type id as they are.
        type_id = cast(GGMLQuantizationType, tensor.type_id)
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.nbytes, type_id)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    with (
        path.open("ab") as file,
        bar(description, sum(t.nbytes for t in tensors), unit="B") as progress,
    ):
        file.write(bytes(-file.tell() % writer.data_alignment))
        for tensor in tensors:
            written = sum(file.write(np.ascontiguousarray(piece).data) for piece in tensor.pieces())
            assert written == tensor.nbytes, f"{tensor.name}: {written} bytes written, {tensor.nbytes} announced"
            file.write(bytes(-written % writer.data_alignment))
            progress.update(written)
