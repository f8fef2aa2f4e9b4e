"""What turns a code into a weight: W = scale * level + offset.

A level is the code less the midpoint (2**bits - 1) / 2, or the code's entry in a table. kernels/runtime/format.h has
the same names.
"""

from dataclasses import dataclass
from enum import IntEnum, StrEnum

SUPER_BLOCK_COLS = 256

IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
FP4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
"""Twice the values of E2M1."""


class Levels(IntEnum):
    """Whether a tensor brings a table of levels, and what shares one. Files store these numbers."""

    EVEN = 0
    OF_MATRIX = 1
    OF_ROWS = 2


class Scales(StrEnum):
    """How a group's scale is stored."""

    ROW = "row"  # not at all: the whole row has one scale and one offset, in float32
    FLOAT16 = "float16"
    BYTE_MULTIPLE = "byte_multiple"  # an int8, times the float16 of its super-block
    NIBBLE_MULTIPLE = "nibble_multiple"  # the same in four bits, and the minimum's multiplier fills the byte
    E8M0 = "e8m0"  # a float32's exponent
    E4M3 = "e4m3"  # a float16's bits 7 to 13


class Offsets(StrEnum):
    """What a group's offset is. One that is stored has the same form as the scale."""

    ZERO = "zero"
    HALF_STEP = "half_step"  # -scale / 2, so that the code 2**(bits - 1) stands for 0
    STORED = "stored"
    MINIMUM = "minimum"  # stored as the m of W = scale * code - m


@dataclass(frozen=True, slots=True, order=True)
class ScaleFormat:
    scales: Scales
    offsets: Offsets

    @property
    def per_group(self) -> int:
        """How many numbers a group stores."""
        return 0 if self.scales is Scales.ROW else 1 + (self.offsets in (Offsets.STORED, Offsets.MINIMUM))

    @property
    def has_offsets(self) -> bool:
        return self.per_group == 2

    @property
    def implies_half_a_step(self) -> bool:
        return self.offsets is Offsets.HALF_STEP

    @property
    def has_super_blocks(self) -> bool:
        return self.scales in (Scales.BYTE_MULTIPLE, Scales.NIBBLE_MULTIPLE)

    def __str__(self) -> str:
        return f"{self.scales}_{self.offsets}"


PER_ROW = ScaleFormat(Scales.ROW, Offsets.STORED)
SCALES_ALONE = ScaleFormat(Scales.FLOAT16, Offsets.ZERO)
SYMMETRIC = ScaleFormat(Scales.FLOAT16, Offsets.HALF_STEP)
WITH_ZEROS = ScaleFormat(Scales.FLOAT16, Offsets.STORED)
