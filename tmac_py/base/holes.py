"""Finds where a file of tensors was never written. A downloader sets the size first, so its gaps read as zeros."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tmac_py.base.errors import Inference

_PAGE, _PAGES_AT_ONCE = 2048, 8192
_LEAST_BYTES, _LEAST_ROWS = 4096, 3
_SLACK = 32  # bytes of a neighbouring row that may be zero by chance, and the padding after a tensor


@dataclass(frozen=True, slots=True)
class Extent:
    name: str
    start: int
    nbytes: int
    row_bytes: int
    """0 where zeros may begin or end anywhere, as in a vector."""

    @property
    def end(self) -> int:
        return self.start + self.nbytes

    def is_inside_a_row(self, at: int) -> bool:
        return (
            self.start < at < self.end and _SLACK < (at - self.start) % (self.row_bytes or 1) < self.row_bytes - _SLACK
        )


def _zero_runs(path: Path) -> Iterator[tuple[int, int]]:
    """The start and the end of each that covers a page."""
    with path.open("rb") as file:
        pieces = iter(lambda: file.read(_PAGE * _PAGES_AT_ONCE), b"")
        words = (np.frombuffer(piece, np.uint64, len(piece) // _PAGE * _PAGE // 8) for piece in pieces)
        is_zero = np.concatenate([[False], *(x.reshape(-1, _PAGE // 8).max(axis=1) == 0 for x in words), [False]])
        for start, end in (_PAGE * np.flatnonzero(np.diff(is_zero))).reshape(-1, 2).tolist():
            file.seek(before := max(0, start - _PAGE))
            first = before + len(file.read(start - before).rstrip(b"\0"))
            file.seek(end)
            after = file.read(_PAGE)
            yield first, end + len(after) - len(after.lstrip(b"\0"))


def _is_a_hole(start: int, end: int, touched: Sequence[Extent], last_end: int) -> bool:
    """A sound model has zeros too: in a bias, in rows of padding, in a matrix of a layer that does nothing. Those are
    whole rows, never take in a norm along with a matrix, and never run through several matrices to the file's end."""
    matrices = [x for x in touched if x.row_bytes and min(end, x.end) - max(start, x.start) > _SLACK]
    if not matrices or end - start < max(_LEAST_BYTES, _LEAST_ROWS * min(x.row_bytes for x in matrices)):
        return False
    has_a_norm = any(x.name.endswith("norm.weight") and start <= x.start and x.end <= end for x in touched)
    is_a_tail = end >= last_end and len({x.name for x in matrices}) > 1
    return has_a_norm or is_a_tail or any(x.is_inside_a_row(at) for x in matrices for at in (start, end))


def check_no_holes(path: Path, extents: Sequence[Extent]) -> None:
    last_end = max((x.end for x in extents), default=0)
    for start, end in _zero_runs(path):
        touched = sorted((x for x in extents if x.start < end and start < x.end), key=lambda x: x.start)
        if _is_a_hole(start, end, touched, last_end):
            others = f" and the {count - 1} tensors after it" if (count := len({x.name for x in touched})) > 1 else ""
            raise Inference(
                "truncated-model",
                f"{path} is only partly there, as after an interrupted download: {end - start:,} bytes from byte "
                f"{start:,} on are all zero, in {touched[0].name}{others}",
                "Download or copy it again, and compare its SHA-256 with its source's",
            )
