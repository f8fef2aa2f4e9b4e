"""The GEMV of F16 rows as they lie in the file, with no repacking."""

from dataclasses import dataclass

IN_PLACE_TYPE, BLOCK_COLS = "F16", 32
MAX_ROWS = 8


@dataclass(frozen=True, slots=True)
class InPlaceKernel:
    rows: int
    """The rows that are read side by side."""
    prefetch: int

    def __str__(self) -> str:
        return f"in_place_r{self.rows}_p{self.prefetch}"
