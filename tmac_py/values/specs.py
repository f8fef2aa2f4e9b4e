"""The shape and format of a quantized matrix, without its data."""

from dataclasses import dataclass
from enum import IntEnum

from tmac_py.base.errors import InputError

MAX_DIMENSION = 1 << 20
SUPER_BLOCK_COLS = 256


class Factors(IntEnum):
    """What each group of a row stores, where W = scale * (code - midpoint) + offset. C's `tmac_factors` is the same."""

    NONE = 0  # the whole row has one scale and one offset
    SCALES = 1  # the offset is -scale / 2
    ZEROS = 2  # a scale and an offset
    CENTRED = 3  # a scale, and the offset is 0
    SUPER_SCALES = 4  # as SCALES, but the scale is a small integer times its super-block's
    SUPER_ZEROS = 5  # W = scale * code - minimum, and both are such multiples

    @property
    def has_offsets(self) -> bool:
        return self in (Factors.ZEROS, Factors.SUPER_ZEROS)

    @property
    def implies_half_a_step(self) -> bool:
        return self in (Factors.SCALES, Factors.SUPER_SCALES)

    @property
    def has_super_blocks(self) -> bool:
        return self in (Factors.SUPER_SCALES, Factors.SUPER_ZEROS)

    @property
    def count(self) -> int:
        return 0 if self is Factors.NONE else 1 + self.has_offsets


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class WeightSpec:
    rows: int
    cols: int
    bits: int
    group_size: int
    """Columns per scale; 0 is one scale for the whole matrix, as in INT_N's BitNet form."""
    zeros: bool

    def __post_init__(self) -> None:
        if self.bits not in (1, 2, 3, 4):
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
        if self.zeros and not self.group_size:
            raise InputError("A matrix with a single scale cannot have zeros", "Give a scale for each row")

    @property
    def group_cols(self) -> int:
        return self.group_size or self.cols

    @property
    def groups(self) -> int:
        return self.cols // self.group_cols

    @property
    def factors(self) -> Factors:
        return Factors.ZEROS if self.zeros else Factors.SCALES

    @property
    def code_bytes(self) -> int:
        return self.rows * self.cols * self.bits // 8

    @property
    def float_count(self) -> int:
        return self.rows * self.groups * (1 + self.zeros) if self.group_size else 1

    @property
    def name(self) -> str:
        """As in a kcfg's tuning sections, and as the C runtime prints it."""
        return f"m{self.rows}_k{self.cols}_b{self.bits}_g{self.group_size}_z{int(self.zeros)}"

    def __str__(self) -> str:
        grouping = {0: "one scale", self.cols: "per channel"}.get(self.group_size, f"group {self.group_size}")
        return f"{self.rows} x {self.cols}, {self.bits} bits, {grouping}, {'with' if self.zeros else 'no'} zeros"


def check_group_size(size: int) -> None:
    if not isinstance(size, int) or not 0 < size <= MAX_DIMENSION or size % 32:
        raise InputError(f"The kernels have no groups of {size!r}", "Give a whole number that is a multiple of 32")
