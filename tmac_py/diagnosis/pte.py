"""Reads the methods of an ExecuTorch program, which is a FlatBuffer, without ExecuTorch and without its weights."""

import mmap
import struct
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from flatbuffers.number_types import BoolFlags, Float64Flags, Int32Flags, Int64Flags, Uint8Flags
from flatbuffers.table import Table

from tmac_py.base.errors import InputError

MAGIC = b"ET12"
# Offsets can be shared, so without limits a small file could claim endless work.
_MAX_METHODS, _MAX_DELEGATES, _MAX_NAME_BYTES = 4096, 1 << 16, 1024
# The numbers of the fields in ExecuTorch's program.fbs: of Program, of ExecutionPlan, and of EValue.
_METHODS = 1
_NAME, _VALUES, _INPUTS, _OUTPUTS, _DELEGATES = 0, 2, 3, 4, 7
_VALUE_TYPE, _VALUE = 0, 1
_SCALARS = {2: Int64Flags, 3: BoolFlags, 4: Float64Flags}


@dataclass(frozen=True, slots=True)
class Program:
    methods: list[str]
    constants: dict[str, Any]
    """What the methods that only return a number return."""
    delegates: set[str]


def _slot(field: int) -> int:
    return 4 + 2 * field


def _vector(table: Table, field: int) -> range:
    """The positions of its elements, which are offsets or int32."""
    if not (offset := table.Offset(_slot(field))):
        return range(0)
    return range(start := table.Vector(offset), start + 4 * table.VectorLen(offset), 4)


def _table_at(parent: Table, position: int) -> Table:
    return Table(parent.Bytes, parent.Indirect(position))


def _name(table: Table) -> str:
    if len(_vector(table, _NAME)) > _MAX_NAME_BYTES:
        raise ValueError
    return str(table.String(table.Pos + offset).decode()) if (offset := table.Offset(_slot(_NAME))) else ""


def _constant(method: Table) -> Any:
    outputs = _vector(method, _OUTPUTS)
    if len(outputs) != 1 or _vector(method, _INPUTS):
        return None
    value = _table_at(method, _vector(method, _VALUES)[method.Get(Int32Flags, outputs[0])])
    scalar, offset = _SCALARS.get(value.GetSlot(_slot(_VALUE_TYPE), 0, Uint8Flags)), value.Offset(_slot(_VALUE))
    return _table_at(value, value.Pos + offset).GetSlot(_slot(0), 0, scalar) if scalar and offset else None


def _is_whole(data: mmap.mmap) -> bool:
    """An extended header has the FlatBuffer's size, the offset of the weights and, if it is long enough, their size."""
    if data[8:12] != b"eh00":
        return True
    header_bytes, program_bytes, weights_at, weight_bytes = struct.unpack_from("<IQQQ", data, 12)
    return bool(max(program_bytes, weights_at + (weight_bytes if header_bytes >= 32 else 0)) <= len(data))


def _parse(data: mmap.mmap) -> Program:
    root = _table_at(Table(data, 0), 0)
    if not 0 < len(positions := _vector(root, _METHODS)) <= _MAX_METHODS:
        raise ValueError
    methods = {_name(method): method for method in (_table_at(root, at) for at in positions)}
    delegates = (_table_at(method, at) for method in methods.values() for at in _vector(method, _DELEGATES))
    constants = {name: value for name, method in methods.items() if (value := _constant(method)) is not None}
    return Program(list(methods), constants, set(map(_name, islice(delegates, _MAX_DELEGATES))))


def read_pte(path: Path) -> Program:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data[4:8] == MAGIC and _is_whole(data):
                return _parse(data)
    except (ValueError, TypeError, IndexError, struct.error):
        pass
    raise InputError(f"{path} is truncated, damaged or no ExecuTorch program", "Copy it again, or export it again")
