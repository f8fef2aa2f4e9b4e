"""Writing files so that a crash leaves the old one or the new one, and reading text as people save it."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tmac_py.base.errors import InputError

_NOT_JSON = {
    **dict.fromkeys("/#", "it has a comment"),
    **dict.fromkeys("'\u201c\u201d", "it has the wrong kind of quotes"),
    "": "it is cut short",
}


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
    """Accepts UTF-8, UTF-16 and UTF-32, with or without a byte order mark, and any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read((max_mib << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}", "Check the path") from None
    if len(data) > max_mib << 20:
        raise InputError(f"{path} is over {max_mib} MiB, too large for this kind of file", "Check the path")
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file", "Check the path, or save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            if content.setdefault(key, value) is not value and content[key] != value:
                raise InputError(f"{path} gives {key} a second, different value", "Delete one of the two")
        return content

    text = read_text(path, max_mib=64)
    try:
        content = json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 1]
        is_comma = found in ("}", "]") and text[: error.pos].rstrip().endswith(",")
        reason = _NOT_JSON.get(found, "it has a comma after the last item" if is_comma else error.msg)
        raise InputError(
            f"{path} is not valid JSON: {reason} at line {error.lineno}", "Correct it, or download it again"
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


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
