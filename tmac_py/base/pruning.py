"""What the cache holds, and removing what is no longer used."""

import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tmac_py.base import cache

_KEYED = r"[\w.-]*[0-9a-f]{9,16}"
_KINDS = {
    "digests": (_KEYED, "hashes and checks of large files"),
    "evaluations": (_KEYED, "passes of float models"),
    "kernels": (_KEYED, "generated kernels"),
    "libraries": (_KEYED, "plug-ins, archives, the runtime for Python, and ggml for tmac bench"),
    "llama.cpp": (_KEYED, "llama.cpp's source"),
    "models": (_KEYED, "packed and random models"),
    "programs": (_KEYED, "linked programs"),
    "pushes": (_KEYED, "the name under which this cache uploads to each device"),
    "qemu": (_KEYED, "emulated CPUs' descriptions"),
    "references": (_KEYED, "dequantized models for tmac validate"),
    "reports": (r"\d{8}-\d{6}-\w{8}", "reports of tmac validate"),
    "runtime": (_KEYED, "the compiled C runtime"),
    "work": (_KEYED, "build trees of llama.cpp"),
    "zig": ("", "the compiler's own cache"),
}
"""The names of each folder's entries, and what they are. TMAC_CACHE_DIR may hold more, which is never touched."""
_UNFINISHED = ".partial"


@dataclass(frozen=True, slots=True)
class Entry:
    kind: str
    path: Path
    bytes: int
    last_used: float

    @property
    def holds(self) -> str:
        return _KINDS[self.kind][1]


def _bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a build may be under way
                total += Path(parent, name).lstat().st_size
    return total


def _paths(kind: str) -> list[Path]:
    folder, names = cache.root() / kind, _KINDS[kind][0]
    if not names:
        return [folder] if (folder / "h").is_dir() and (folder / "o").is_dir() else []
    named = [path for path in sorted(folder.glob("*")) if re.fullmatch(names, path.name.removesuffix(_UNFINISHED))]
    return [path for path in named if path.is_dir() and not path.is_symlink() and _is_ours(path)]


def _finished(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(_UNFINISHED))


def _is_ours(path: Path) -> bool:
    """Every entry was made under a lock; a generator's kernels each have their own."""
    return cache.lock_file(_finished(path)).exists() or any(path.glob("tmac_*.lock"))


def entries() -> list[Entry]:
    found = []
    for kind in _KINDS:
        for path in _paths(kind):
            with suppress(FileNotFoundError):
                found.append(Entry(kind, path, _bytes(path), path.stat().st_mtime))
    return found


def prunable(unused_days: float) -> list[Entry]:
    """Those unused for so long, and what interrupted work has left."""
    limit = time.time() - unused_days * 86400
    return [entry for entry in entries() if entry.last_used <= limit or entry.path.name.endswith(_UNFINISHED)]


def remove(entry: Entry) -> bool:
    """False if another tmac is working on it."""
    name = _finished(entry.path)
    leaving = name.with_name(name.name + _UNFINISHED)
    try:
        with cache.locked(name, wait=False):
            shutil.rmtree(leaving, ignore_errors=True)
            if entry.path == name and name.exists():
                name.rename(leaving)  # first, so that an interrupted removal leaves no half of an entry in its place
                shutil.rmtree(leaving)
            if not name.exists():
                cache.lock_file(name).unlink()
    except BlockingIOError:
        return False
    return True
