"""A GGUF in several files, as llama-gguf-split writes it. The first has the metadata, and each has some tensors."""

import mmap
import re
from dataclasses import replace
from pathlib import Path

from tmac_py.base.errors import InputError, TruncatedModelError
from tmac_py.formats.container import Container, read_container

_ENDING = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf", re.ASCII | re.DOTALL)


def part_names(name: str) -> list[str]:
    """From the name of any one. llama.cpp finds the others by their names too."""
    if not (match := _ENDING.fullmatch(name)):
        return [name]
    return [f"{match[1]}-{number:05}-of-{match[3]}.gguf" for number in range(1, int(match[3]) + 1)] or [name]


def files_beside(path: Path) -> list[Path]:
    """The file, and then any other parts that lie beside it."""
    others = (path.with_name(name) for name in part_names(path.name) if name != path.name)
    return [path, *filter(Path.is_file, others)]


def _has_another_part_after(first: Container) -> bool:
    start = max((info.offset for info in first.tensors), default=4)
    with first.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"GGUF\3\0\0\0", start) >= 0


def read_whole(path: Path) -> Container:
    """The model that this file is, or is a part of."""
    if (count := (given := read_container(path)).get("split.count", 0)) in (0, 1):
        return given
    paths = [path.with_name(name) for name in part_names(path.name)]
    if len(paths) != count and _has_another_part_after(given):
        raise InputError(
            f"{path} is {count} parts of a model joined end to end, as by cat, and each part is a GGUF of its own",
            "Keep the parts side by side and give the first, or merge them with `llama-gguf-split --merge`",
        )
    if len(paths) != count:
        raise InputError(
            f"{path} is one of {count} parts, and its name does not say so",
            "Give the parts their own names back, which end as in -00001-of-00002.gguf",
        )
    if missing := [part.name for part in paths if not part.is_file()]:
        raise TruncatedModelError(f"{missing[0]}, a part of the model, is not beside {path}", "Download every part")
    parts = [given if part == path else read_container(part) for part in paths]
    tensors = [info for part in parts for info in part.tensors]
    is_in_order = all(part.get("split.no") == number for number, part in enumerate(parts))
    if not is_in_order or len(tensors) != parts[0].get("split.tensors.count"):
        raise InputError(f"The parts beside {path} are not all of one model", "Download every part again")
    return replace(parts[0], tensors=tensors, size=sum(part.size for part in parts))
