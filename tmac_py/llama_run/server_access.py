"""Who may use the server: the origins of web pages, and API keys."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_text

KEY_FILE_FLAG, KEY_FILE_VARIABLE, _KEYS_VARIABLE = "--api-key-file", "LLAMA_ARG_API_KEY_FILE", "LLAMA_API_KEY"
KEY_FILE = "api-keys.txt"
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def _origin(text: str) -> str:
    """As a browser sends it."""
    try:
        parts = urlsplit(origin := text.strip().lower().removesuffix("/"))
        is_plain = parts.hostname and origin == f"{parts.scheme}://{parts.netloc}" and not set(origin) & set("*,@ ")
    except ValueError:
        is_plain = False
    if not is_plain and origin != "*":
        raise InputError(
            f"{text!r} is no origin", "Give a scheme and a host, as in http://localhost:3000, or * for all"
        )
    return origin.removesuffix(_USUAL_PORTS.get(origin.partition(":")[0], ""))


def _keys_in(path: Path) -> list[str]:
    lines = map(str.strip, read_text(path, max_mib=1).splitlines())
    if not (keys := [line for line in lines if line and not line.startswith("#")]):
        raise InputError(f"{path} holds no API key, so the server would be open to all", "Write one key on each line")
    return keys


@dataclass(frozen=True, slots=True)
class Access:
    origins: Sequence[str]
    keys: Sequence[str]

    @classmethod
    def of(cls, origins: Sequence[str], key_files: Sequence[Path]) -> "Access":
        """With the keys that llama-server's own variables give."""
        named = [Path(os.environ[KEY_FILE_VARIABLE])] if os.environ.get(KEY_FILE_VARIABLE) else []
        keys = [key for path in (*key_files, *named) for key in _keys_in(path)]
        keys += filter(None, map(str.strip, os.environ.get(_KEYS_VARIABLE, "").split(",")))
        allowed = list(map(_origin, origins))
        return cls(["*"] if "*" in allowed else allowed, keys)

    def words(self, scratch: Path) -> list[str | Path]:
        """The keys travel in a private file, since any user can read a command line."""
        words: list[str | Path] = ["--cors-origins", ",".join(self.origins)] if self.origins else []
        if self.keys:
            (file := scratch / KEY_FILE).touch(0o600)
            file.write_text("".join(f"{key}\n" for key in self.keys), "utf-8")
            words += [KEY_FILE_FLAG, file]
        return words
