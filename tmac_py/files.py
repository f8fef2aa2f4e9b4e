"""Writing files so that a crash leaves the old one or the new one, and reading text as people save it."""

import codecs
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tmac_py.errors import InputError


def check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} exists and is not a plain file", "Give the name of a file to write")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent} is not a folder that can be written to", "Create it, or choose another")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, and renames it to `path` if the block completes."""
    check_writable(path)
    path = path.resolve()
    temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def write_if_changed(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Keeps the modification time of an unchanged file, which is what spares a rebuild."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    temporary.write_bytes(content)
    temporary.chmod(mode)
    temporary.replace(path)


def read_text(path: Path, max_mib: int) -> str:
    """Accepts UTF-8 and UTF-16, with or without a byte order mark, and any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read((max_mib << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}", "Check the path") from None
    if len(data) > max_mib << 20:
        raise InputError(f"{path} is over {max_mib} MiB, too large for this kind of file", "Check the path")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file", "Check the path, or save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
