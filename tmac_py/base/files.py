"""Writing files so that a crash leaves the old one or the new one, and reading text as people save it."""

import filecmp
import hashlib
import io
import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import lock_descriptor

from tmac_py.base.errors import InputError
from tmac_py.base.permissions import allowed_mode, group_of_new_files, keep_as_private

_PARTIAL = f".*.{'[0-9a-f]' * 8}.partial"


def check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} exists and is not a plain file", "Give the name of a file to write")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent} is not a folder that can be written to", "Create it, or choose another")


def check_apart(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Every command asks this of all that it will write, before it starts. Links and other spellings count."""
    read = [path for path in inputs if path and path.is_file()]
    for output in (path for path in outputs if path and path.is_file()):
        if same := next(filter(output.samefile, read), None):
            what = "an input of this command" if same == output else f"the input {same}"
            raise InputError(f"{output} is {what}, and would be overwritten", "Choose another name for the output")


def _remove_abandoned(folder: Path) -> None:
    """A writer locks its partial file, so one that is not locked is a killed process's."""
    for path in folder.glob(_PARTIAL):
        with suppress(OSError), path.open("r+b") as file:
            if lock_descriptor(file.fileno(), blocking=False):
                path.unlink()


@contextmanager
def _partial_file(path: Path, mode: int) -> Iterator[Path]:
    while True:
        temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
        try:
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                lock_descriptor(file.fileno())
                if os.fstat(file.fileno()).st_nlink:  # or else another writer took it for abandoned
                    yield temporary
                    return
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a temporary path, and renames it to `path` if the block completes. It is no more readable than the files
    that it is made from, or than the one that it replaces."""
    check_writable(path)
    path = path.resolve()
    _remove_abandoned(path.parent)
    mode = allowed_mode([*sources, *filter(Path.exists, [path])], group_of_new_files(path.parent))
    with _partial_file(path, mode & 0o666) as temporary:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def copy_file(source: Path, path: Path) -> None:
    """A program stays one. A file that is the same already is left alone."""
    if not (path.is_file() and filecmp.cmp(source, path)):
        with replacing(path, [source]) as temporary:
            shutil.copyfile(source, temporary)
            if source.stat().st_mode & stat.S_IXUSR:
                temporary.chmod((mode := temporary.stat().st_mode) | mode >> 2 & 0o111)
    keep_as_private(path, [source])


def write_if_changed(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Keeps the modification time of an unchanged file, which is what spares a rebuild."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    temporary.write_bytes(content)
    temporary.chmod(mode)
    temporary.replace(path)


def decoded(stream: io.BufferedReader, characters: int, newline: str | None = None) -> Iterator[str]:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. A piece has about this many characters, and runs on
    to the end of its line if that is no further away."""
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="replace", newline=newline)
    while piece := text.read(characters) + text.readline(characters):
        yield piece


def read_pieces(path: Path, max_mib: int, characters: int) -> Iterator[str]:
    too_large = InputError(f"{path} is over {max_mib} MiB, too large for this kind of file", "Check the path")
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > max_mib << 20:
                raise too_large
            count = 0
            for piece in decoded(file, characters):
                if (count := count + len(piece)) > max_mib << 20:  # a pipe has no size
                    raise too_large
                if "\0" in piece:
                    raise InputError(f"{path} is not a text file", "Check the path, or save it as UTF-8")
                yield piece
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}", "Check the path") from None


def read_text(path: Path, max_mib: int) -> str:
    return "".join(read_pieces(path, max_mib, 1 << 20))


def read_json(path: Path) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            if content.setdefault(key, value) is not value and content[key] != value:
                raise InputError(f"{path} gives {key} a second, different value", "Delete one of the two")
        return content

    check_downloaded(path)
    text = read_text(path, max_mib=64)
    try:
        content = json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        found = f"before {rest[:20]!r}" if (rest := text[error.pos :].partition("\n")[0]) else "at its end"
        raise InputError(
            f"{path} is not valid JSON: {error.msg.removesuffix(' at')} in line {error.lineno}, {found}",
            "Correct it, or download it again. JSON has no comments, single quotes or commas after a last item",
        ) from None
    except InputError:
        raise
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or holds an absurd number", "Download it again") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object", "Download it again")
    return content


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def check_downloaded(path: Path) -> None:
    """Names the two things that most often stand in a model file's place."""
    start = first_bytes(path, 64).lstrip().lower() if path.is_file() else b""
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself", "Run `git lfs pull` in the clone")
    if start.startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{path} is a web page", "Download the file itself: on the hub, /resolve/ in place of /blob/")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
