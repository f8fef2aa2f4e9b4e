"""The shape and format of a quantized matrix, without its data."""

from dataclasses import dataclass
from typing import ClassVar

from tmac_py.base.errors import InputError
from tmac_py.values.scale_format import SCALES_ALONE, SYMMETRIC, WITH_ZEROS, Levels, ScaleFormat

MAX_DIMENSION = 1 << 20


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class WeightSpec:
    MAX_BITS: ClassVar[int] = 4
    rows: int
    cols: int
    bits: int
    group_size: int
    """Columns per scale; 0 is one scale for the whole matrix, as in INT_N's BitNet form."""
    zeros: bool
    levels: Levels = Levels.EVEN

    def __post_init__(self) -> None:
        if self.bits not in range(1, self.MAX_BITS + 1):
            raise InputError(f"{self.bits}-bit weights are not supported", "Use 1, 2, 3 or 4 bits")
        if not (0 < self.rows <= MAX_DIMENSION and 0 < self.cols <= MAX_DIMENSION):
            raise InputError(
                f"A matrix of {self.rows} x {self.cols} is out of range", f"Keep both between 1 and {MAX_DIMENSION}"
            )
        if self.group_size < 0 or self.cols % self.group_cols:
            raise InputError(
                f"{self.cols} columns do not split into groups of {self.group_size}",
                "Use a group size that divides the columns",
            )
        if (self.zeros or self.levels) and not self.group_size:
            raise InputError("A matrix with a single scale cannot have zeros or levels", "Give a scale for each row")
        if self.levels is Levels.OF_ROWS and self.bits != 2:
            raise InputError(f"Rows of {self.bits} bits cannot have levels of their own", "Use 2 bits")

    @property
    def group_cols(self) -> int:
        return self.group_size or self.cols

    @property
    def groups(self) -> int:
        return self.cols // self.group_cols

    @property
    def scale_format(self) -> ScaleFormat:
        if self.levels and self.bits == 1:  # any two levels are evenly spaced about some offset
            return WITH_ZEROS
        return WITH_ZEROS if self.zeros else SCALES_ALONE if self.levels else SYMMETRIC

    @property
    def code_bytes(self) -> int:
        return self.rows * self.cols * self.bits // 8

    @property
    def float_count(self) -> int:
        return self.rows * self.groups * (1 + self.zeros) if self.group_size else 1

    @property
    def level_count(self) -> int:
        return (0, 1, self.rows)[self.levels] << self.bits

    @property
    def name(self) -> str:
        """As in a kcfg's tuning sections, and as the C runtime prints it."""
        levels = f"_l{self.levels}" if self.levels else ""
        return f"m{self.rows}_k{self.cols}_b{self.bits}_g{self.group_size}_z{int(self.zeros)}{levels}"

    def __str__(self) -> str:
        grouping = {0: "one scale", self.cols: "per channel"}.get(self.group_size, f"group {self.group_size}")
        zeros, levels = "with" if self.zeros else "no", ("", ", own levels", ", levels for each row")[self.levels]
        return f"{self.rows} x {self.cols}, {self.bits} bits, {grouping}, {zeros} zeros{levels}"


def check_group_size(size: int) -> None:
    if not isinstance(size, int) or not 0 < size <= MAX_DIMENSION or size % 32:
        raise InputError(f"The kernels have no groups of {size!r}", "Give a whole number that is a multiple of 32")
