"""Reads the methods of an ExecuTorch program, which is a FlatBuffer, without ExecuTorch and without its weights."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tmac_py.base.errors import InputError

MAGIC = b"ET12"
_MAX_METHODS, _MAX_DELEGATES, _MAX_NAME_BYTES = 4096, 1 << 16, 1024
_SCALARS = {2: "<q", 3: "<?", 4: "<d"}  # Int, Bool and Double in the union of values


@dataclass(frozen=True, slots=True)
class Program:
    methods: list[str]
    constants: dict[str, Any]
    """What the methods that only return a number return."""
    delegates: set[str]


class _Tables:
    """A table is its offset, and a field its number in the schema."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._reads_left = data, 1 << 20  # offsets can be shared, so a small file could claim endless work

    def number(self, code: str, at: int) -> Any:
        self._reads_left -= 1
        if at < 0 or self._reads_left < 0:
            raise ValueError
        return struct.unpack_from(code, self._data, at)[0]

    def follow(self, at: int) -> int:
        return at + int(self.number("<I", at))

    def field(self, table: int, index: int) -> int | None:
        fields = table - self.number("<i", table)
        offset = self.number("<H", fields + 4 + 2 * index) if 4 + 2 * index < self.number("<H", fields) else 0
        return table + offset if offset else None

    def vector(self, table: int, index: int, size: int = 4) -> range:
        """The offsets of its elements."""
        if (field := self.field(table, index)) is None:
            return range(0)
        start = self.follow(field) + 4
        return range(start, start + size * self.number("<I", start - 4), size)

    def text(self, table: int, index: int) -> str:
        letters = self.vector(table, index, 1)
        if len(letters) > _MAX_NAME_BYTES or letters.stop > len(self._data):
            raise ValueError
        return self._data[letters.start : letters.stop].decode()


def _constant(tables: _Tables, method: int) -> Any:
    outputs = tables.vector(method, 4)
    if len(outputs) != 1 or tables.vector(method, 3):
        return None
    value = tables.follow(tables.vector(method, 2)[tables.number("<i", outputs[0])])
    kind, content = tables.field(value, 0), tables.field(value, 1)
    if kind is None or content is None or (code := _SCALARS.get(tables.number("<B", kind))) is None:
        return None
    at = tables.field(tables.follow(content), 0)
    return 0 if at is None else tables.number(code, at)


def _parse(data: mmap.mmap) -> Program:
    tables = _Tables(data)
    if data[8:12] == b"eh00":
        # The FlatBuffer's size, the offset of the weights and, in a longer header, their size.
        has_size = tables.number("<I", 12) >= 32
        if max(tables.number("<Q", 16), tables.number("<Q", 24) + (tables.number("<Q", 32) if has_size else 0)) > len(
            data
        ):
            raise ValueError
    offsets = tables.vector(tables.follow(0), 1)
    if not 0 < len(offsets) <= _MAX_METHODS:
        raise ValueError
    methods = {tables.text(method, 0): method for method in map(tables.follow, offsets)}
    delegates = {
        tables.text(tables.follow(at), 0)
        for method in methods.values()
        for at in tables.vector(method, 7)[:_MAX_DELEGATES]
    }
    constants = {name: _constant(tables, method) for name, method in methods.items()}
    return Program(list(methods), {name: value for name, value in constants.items() if value is not None}, delegates)


def read_pte(path: Path) -> Program:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data[4:8] == MAGIC:
                return _parse(data)
    except (ValueError, IndexError, struct.error):
        pass
    raise InputError(f"{path} is truncated, damaged or no ExecuTorch program", "Copy it again, or export it again")
