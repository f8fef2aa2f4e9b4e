"""The cache of downloads and builds. An entry is either complete or absent.

Beneath it lies a read-only layer, with the entries that a release wheel brings.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import platformdirs
from filelock import lock_descriptor

from tmac_py.base.permissions import is_public, narrow_mode
from tmac_py.base.progress import note, working
from tmac_py.base.resources import PREBUILT


def root() -> Path:
    return Path(os.environ.get("TMAC_CACHE_DIR") or platformdirs.user_cache_dir("tmac")).expanduser().absolute()


def lock_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def mark_used(path: Path) -> None:
    """The time of a folder's last change is what `tmac cache prune` takes for its last use."""
    with suppress(OSError):  # a cache that is only read still serves
        os.utime(path)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[int]:
    """Yields the lock's descriptor: a child that inherits it holds the lock even if this process is killed.

    Without `wait`, a lock that another holds raises BlockingIOError.
    """
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with lock_file(path).open("w") as lock:
            if not lock_descriptor(lock.fileno(), blocking=False):
                if not wait:
                    raise BlockingIOError
                note(f"Waiting for another tmac that is working on {path}")
                with working("Waiting for another tmac"):
                    lock_descriptor(lock.fileno())
            if os.fstat(lock.fileno()).st_nlink:  # or else it was pruned while this process waited
                yield lock.fileno()
                return


def entry(name: str, make: Callable[[Path], object], doing: str = "", sources: Iterable[Path] = ()) -> Path:
    """The folder `name`, which `make` fills under another name if it does not exist yet. `doing` names slow work.
    Other users cannot open it unless they can read all of `sources`, the user's files that it is made from."""
    if (PREBUILT / name).is_dir():
        return PREBUILT / name
    folder, mode = root() / name, 0o777 if all(map(is_public, sources)) else 0o700
    if not folder.is_dir():
        with locked(folder):
            if not folder.is_dir():
                _make(folder, make, doing, mode)
    narrow_mode(folder, mode)
    mark_used(folder)
    return folder


def _make(folder: Path, make: Callable[[Path], object], doing: str, mode: int) -> None:
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(mode)
    try:
        with working(doing) if doing else nullcontext():
            make(partial)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
