"""Keys for the cache: of values, of files by their contents, and of all the code behind a module."""

import functools
import hashlib
import os
import re
import time
from collections.abc import Callable, Collection, Iterable
from importlib.metadata import version
from pathlib import Path

import grimp

from tmac_py.base import cache
from tmac_py.base.files import sha256
from tmac_py.base.progress import working
from tmac_py.base.system import LINUX, host_system

_PACKAGE = Path(__file__).parents[1]
_MOUNTS = Path("/proc/self/mountinfo")
_REMEMBERED_BYTES = 1 << 20  # smaller files are quicker to read again
_SETTLED_SECONDS = 2  # a file's times may miss a second write that comes sooner than this


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def digest_stats(paths: Iterable[Path]) -> str:
    """Changes with any write to the files, and also when they are only touched or moved."""
    stats = ((path, path.stat()) for path in sorted(paths) if path.is_file())
    return digest(*((str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats))


def _lies_in_memory(device: int) -> bool:
    mounts = _MOUNTS.read_text(errors="replace") if host_system() == LINUX else ""
    number = f"{os.major(device)}:{os.minor(device)}"
    return bool(re.search(rf"^\d+ \d+ {number} .* - (tmpfs|ramfs|hugetlbfs) ", mounts, re.MULTILINE))


def _will_show_writes(path: Path) -> bool:
    """Through a mapping, only the first write to a clean page moves the file's times. So all pages are made clean,
    which those of a file system in memory never become."""
    with path.open("rb") as file:
        try:
            os.fsync(file.fileno())
        except OSError:
            return False
        found = os.fstat(file.fileno())
    return time.time() - found.st_ctime >= _SETTLED_SECONDS and not _lies_in_memory(found.st_dev)


def remembered(paths: Collection[Path], question: object, answer: Callable[[], str], doing: str) -> str:
    """What `answer` says of these files' contents. Large ones are asked once, and again when they have changed."""
    is_large = sum(path.stat().st_size for path in paths) >= _REMEMBERED_BYTES
    if not (is_large and all(map(_will_show_writes, paths))):
        with working(doing):
            return answer()
    key = digest(digest_stats(paths), question)
    known = cache.entry(f"digests/{key}", lambda x: (x / "answer").write_text(answer(), "utf-8"), doing, paths)
    return (known / "answer").read_text("utf-8")


def digest_file(path: Path) -> str:
    """Of its contents."""
    if path.stat().st_size < _REMEMBERED_BYTES:
        return sha256(path)
    return remembered([path], "sha256", lambda: sha256(path), f"Reading {path.name}")


def digest_contents(paths: Iterable[Path]) -> str:
    """The same wherever the files lie."""
    return digest(*sorted((path.name, digest_file(path)) for path in paths if path.is_file()))


@functools.cache
def _import_graph() -> grimp.ImportGraph:
    return grimp.build_graph(_PACKAGE.name, exclude_type_checking_imports=True, cache_dir=None)


def code_behind(*modules: str) -> list[Path]:
    """Their files, and those of all of tmac's modules that they import, however indirectly."""
    names = set(modules).union(*map(_import_graph().find_upstream_modules, modules))
    names.discard(_PACKAGE.name)  # it holds the version, and a new version alone must rebuild nothing
    paths = (_PACKAGE.parent.joinpath(*name.split(".")) for name in names)
    return sorted(path / "__init__.py" if path.is_dir() else path.with_suffix(".py") for path in paths)


@functools.cache
def digest_code(*modules: str, libraries: tuple[str, ...] = ()) -> str:
    """`libraries` are the distributions whose versions can change what the code makes."""
    return digest(digest_contents(code_behind(*modules)), *map(version, libraries))
