"""The cache of downloads and builds. An entry is either complete or absent."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from tmac_py.progress import note


def root() -> Path:
    return Path(os.environ.get("TMAC_CACHE_DIR") or platformdirs.user_cache_dir("tmac")).expanduser().absolute()


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def digest_contents(paths: Iterable[Path]) -> str:
    """The same wherever the files lie."""
    return digest(*sorted((path.name, path.read_bytes()) for path in paths if path.is_file()))


def digest_stats(paths: Iterable[Path]) -> str:
    """Stands in for the contents of files that are too large to read on every run."""
    stats = ((path, path.stat()) for path in sorted(paths) if path.is_file())
    return digest(*((str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats))


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Yields the lock's descriptor: a child that inherits it holds the lock even if this process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note(f"Waiting for another tmac that is working on {path}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def entry(name: str, make: Callable[[Path], object]) -> Path:
    """The folder `name`, which `make` fills under another name if it does not exist yet."""
    folder = root() / name
    if folder.is_dir():
        return folder
    with locked(folder):
        if not folder.is_dir():
            partial = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                make(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
