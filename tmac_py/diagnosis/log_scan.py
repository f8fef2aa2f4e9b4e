"""Reads a log of any size once, in pieces, and keeps only the first lines that match each pattern."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, cast

import re2

from tmac_py.base.files import decoded
from tmac_py.diagnosis.repetition import find_repeat

REPEATS = "{REPEATS}"
"""Stands for a pattern that no regular expression of RE2's can be."""

_PIECE_CHARACTERS = 4 << 20
_EVIDENCE_BYTES = 4096
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_LINE_END = re.compile(rb"\r{1,3}\n|\r")  # adb doubles the CR
_WIDE_SPACE = re.compile("|".join("\u00a0\u2007\u2009\u202f").encode())  # from a web page or a chat
_LOGCAT = r"(?:(?:\d+-)?\d\d-\d\d \d\d:\d\d:\d\d\.\d+ +(?:\d+ +)*)?[VDIWEF][ /][^:\n]*: "


@dataclass(frozen=True, slots=True)
class Hit:
    line: int
    text: str
    groups: tuple[str, ...]
    """Those that took part in the match."""


def log_text(log: IO[bytes]) -> Iterator[str]:
    """In pieces of whole lines."""
    stream: io.BufferedReader = io.BufferedReader(cast(io.RawIOBase, log))
    while (start := stream.peek(1)).startswith(b"\0"):  # as from a serial console, or in a log that was cut in place
        stream.read(len(start) - len(start.lstrip(b"\0")))
    return decoded(stream, _PIECE_CHARACTERS, newline="\n")


def _pieces(log: IO[bytes]) -> Iterator[bytes]:
    """Whole lines of UTF-8, without colour codes or no-break spaces, and ended by line feeds."""
    for text in map(str.encode, log_text(log)):
        text = _LINE_END.sub(b"\n", text) if b"\r" in text else text
        text = text if text.isascii() else _WIDE_SPACE.sub(b" ", text)
        yield _COLOUR.sub(b"", text) if b"\x1b" in text else text


class Scanner:
    def __init__(self, wanted: Mapping[str, int], harmless: Sequence[str]) -> None:
        """`wanted` gives the number of lines to keep for each pattern."""
        options = re2.Options()
        options.max_mem, options.encoding, options.never_nl = 64 << 20, re2.Options.Encoding.LATIN1, True
        self._wanted, self._harmless = wanted, [phrase.encode() for phrase in harmless]
        self._patterns = [pattern for pattern in wanted if pattern != REPEATS]
        sources = [b"(?m)" + re.sub(r"(?<!\[)\^", lambda _: f"^(?:{_LOGCAT})?", x).encode() for x in self._patterns]
        self._each, self._any = [re2.compile(source, options) for source in sources], re2.Set.SearchSet(options)
        for source in [*sources, *map(re2.escape, self._harmless)]:
            self._any.Add(source)
        self._any.Compile()

    def scan(self, log: IO[bytes]) -> dict[str, list[Hit]]:
        hits: dict[str, list[Hit]] = {pattern: [] for pattern in self._wanted}
        lines_before, harmless_runs = 0, set[int]()
        for text in _pieces(log):
            present, count = sorted(self._any.Match(text) or ()), len(self._patterns)
            for phrase in (self._harmless[index - count] for index in present if index >= count):
                text = b"\n".join([b"" if phrase in line else line for line in text.split(b"\n")])
            for index in (index for index in present if index < count):
                pattern = self._patterns[index]
                room = range(self._wanted[pattern] - len(hits[pattern]))
                for _, found in zip(room, self._each[index].finditer(text), strict=False):
                    hits[pattern].append(_hit(text, found.end() - 1, lines_before, found.groups()))
            if REPEATS in hits and not hits[REPEATS] and (at := find_repeat(text, harmless_runs)) is not None:
                hits[REPEATS].append(_hit(text, at, lines_before, ()))
            lines_before += text.count(b"\n")
        return hits


def _hit(text: bytes, at: int, lines_before: int, groups: Sequence[bytes | None]) -> Hit:
    start = max(text.rfind(b"\n", 0, at) + 1, at - _EVIDENCE_BYTES)
    line = text[start : at + _EVIDENCE_BYTES].partition(b"\n")[0].decode(errors="replace").strip()
    words = tuple(group[:_EVIDENCE_BYTES].decode(errors="replace") for group in groups if group is not None)
    return Hit(lines_before + text.count(b"\n", 0, at) + 1, line, words)
