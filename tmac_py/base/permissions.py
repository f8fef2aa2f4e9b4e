"""A copy of a user's file is never more readable than the file."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def allowed_mode(sources: Iterable[Path], group: int) -> int:
    """The permissions that a copy in this group may have at most."""
    mode = 0o777
    for found in (source.stat() for source in sources):
        if not found.st_mode & stat.S_IROTH:
            mode &= 0o770 if found.st_mode & stat.S_IRGRP and found.st_gid == group else 0o700
    return mode


def group_of_new_files(folder: Path) -> int:
    return found.st_gid if (found := folder.stat()).st_mode & stat.S_ISGID else os.getegid()


def narrow_mode(path: Path, mode: int) -> None:
    if (own := stat.S_IMODE(path.stat().st_mode)) & 0o777 & ~mode:
        with suppress(PermissionError):  # it is another user's, or its file system has no modes
            path.chmod(own & (mode | ~0o777))


def keep_as_private(path: Path, sources: Iterable[Path]) -> None:
    narrow_mode(path, allowed_mode(sources, path.stat().st_gid))


def is_public(path: Path) -> bool:
    """Whether every user can reach it and read it."""
    folders = path.resolve().parents
    return bool(path.stat().st_mode & stat.S_IROTH) and all(x.stat().st_mode & stat.S_IXOTH for x in folders)
