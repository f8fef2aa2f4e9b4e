"""The tensor types of stock llama.cpp that the kernels read as they are.

Each is a row here, which the C runtime is given too, and a reader in kernels/runtime/sources/.
"""

from dataclasses import dataclass
from typing import ClassVar

from tmac_py.base.errors import InputError
from tmac_py.values.scale_format import FP4_LEVELS, IQ4_LEVELS, SCALES_ALONE, SYMMETRIC, Offsets, ScaleFormat, Scales
from tmac_py.values.specs import WeightSpec


@dataclass(frozen=True, slots=True, order=True)
class GgmlType:
    number: int
    """Its value in C's `tmac_source`, which is not ggml's type id."""
    name: str
    block_cols: int
    block_bytes: int
    bits: int
    group_size: int
    scale_format: ScaleFormat
    levels: tuple[int, ...] = ()
    scale_factor: float = 1
    """Multiplies every scale that the reader gives."""

    def spec(self, rows: int, cols: int) -> "StockSpec":
        if cols % self.block_cols:
            raise InputError(f"{cols} columns do not split into {self.name}'s blocks", "Download the model again")
        zeros = self.scale_format.has_offsets
        return StockSpec(rows=rows, cols=cols, bits=self.bits, group_size=self.group_size, zeros=zeros, source=self)


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class StockSpec(WeightSpec):
    MAX_BITS: ClassVar[int] = 8
    source: GgmlType

    @property
    def scale_format(self) -> ScaleFormat:
        return self.source.scale_format

    @property
    def name(self) -> str:
        return f"m{self.rows}_k{self.cols}_{self.source.name.lower()}"

    def __str__(self) -> str:
        return f"{self.rows} x {self.cols}, {self.source.name}"


def source_number(spec: WeightSpec) -> int:
    """The spec's value in C's `tmac_source`, where INT_N has one for each kind of levels."""
    return spec.source.number if isinstance(spec, StockSpec) else (0, 26, 27)[spec.levels]


_WITH_MINIMUM = ScaleFormat(Scales.FLOAT16, Offsets.MINIMUM)
_K_PLAIN = ScaleFormat(Scales.BYTE_MULTIPLE, Offsets.ZERO)
_K_SYMMETRIC = ScaleFormat(Scales.BYTE_MULTIPLE, Offsets.HALF_STEP)
_K_WITH_MINIMUM = ScaleFormat(Scales.BYTE_MULTIPLE, Offsets.MINIMUM)

GGML_TYPES = {
    source.name: source
    for source in (
        GgmlType(1, "Q2_0", 64, 18, 2, 64, SYMMETRIC, scale_factor=-1),
        GgmlType(2, "Q1_0", 128, 18, 1, 128, SCALES_ALONE, scale_factor=2),
        GgmlType(3, "TQ1_0", 256, 54, 2, 128, SYMMETRIC, scale_factor=-1),
        GgmlType(4, "TQ2_0", 256, 66, 2, 128, SYMMETRIC, scale_factor=-1),
        GgmlType(5, "Q4_0", 32, 18, 4, 32, SYMMETRIC),
        GgmlType(6, "Q4_1", 32, 20, 4, 32, _WITH_MINIMUM),
        GgmlType(7, "Q2_K", 256, 84, 2, 16, ScaleFormat(Scales.NIBBLE_MULTIPLE, Offsets.MINIMUM)),
        GgmlType(8, "Q3_K", 256, 110, 3, 16, _K_SYMMETRIC),
        GgmlType(9, "Q4_K", 256, 144, 4, 32, _K_WITH_MINIMUM),
        GgmlType(10, "Q5_0", 32, 22, 5, 32, SYMMETRIC),
        GgmlType(11, "Q5_1", 32, 24, 5, 32, _WITH_MINIMUM),
        GgmlType(12, "Q5_K", 256, 176, 5, 32, _K_WITH_MINIMUM),
        GgmlType(13, "Q6_K", 256, 210, 6, 16, _K_SYMMETRIC),
        GgmlType(14, "Q8_0", 32, 34, 8, 32, SYMMETRIC),
        GgmlType(15, "IQ4_NL", 32, 18, 4, 32, SCALES_ALONE, IQ4_LEVELS),
        GgmlType(16, "IQ4_XS", 256, 136, 4, 32, _K_PLAIN, IQ4_LEVELS),
        GgmlType(17, "MXFP4", 32, 17, 4, 32, ScaleFormat(Scales.E8M0, Offsets.ZERO), FP4_LEVELS, scale_factor=0.5),
        GgmlType(18, "NVFP4", 64, 36, 4, 16, ScaleFormat(Scales.E4M3, Offsets.ZERO), FP4_LEVELS, scale_factor=128),
    )
}


def _with_signs(*magnitudes: int) -> tuple[int, ...]:
    """16 levels: a code's low three bits choose a magnitude, and its top bit negates it."""
    own = (*magnitudes, *[0] * (8 - len(magnitudes)))
    return (*own, *(-x for x in own))


_IQ2_LEVELS = _with_signs(8, 25, 43)
_IQ1_LEVELS = (-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0)
"""Eight times -1, 0 and 1, with a shift of 1/8 up or down."""

GRID_TYPES = {
    source.name: source
    for source in (
        GgmlType(19, "IQ1_S", 256, 50, 4, 32, _K_PLAIN, _IQ1_LEVELS, scale_factor=1 / 8),
        GgmlType(20, "IQ1_M", 256, 56, 4, 16, _K_PLAIN, _IQ1_LEVELS, scale_factor=1 / 8),
        GgmlType(21, "IQ2_XXS", 256, 66, 4, 32, _K_PLAIN, _IQ2_LEVELS, scale_factor=1 / 8),
        GgmlType(22, "IQ2_XS", 256, 74, 4, 16, _K_PLAIN, _IQ2_LEVELS, scale_factor=1 / 8),
        GgmlType(23, "IQ2_S", 256, 82, 4, 16, _K_PLAIN, _IQ2_LEVELS, scale_factor=1 / 8),
        GgmlType(
            24, "IQ3_XXS", 256, 98, 4, 32, _K_PLAIN, _with_signs(4, 12, 20, 28, 36, 44, 52, 62), scale_factor=1 / 4
        ),
        GgmlType(25, "IQ3_S", 256, 110, 4, 32, _K_PLAIN, _with_signs(1, 3, 5, 7, 9, 11, 13, 15)),
    )
}
"""The types that store an index into a grid for several weights. They stay as they are in the file, and only panels
read them: each index is then expanded to 4-bit codes, which these rows describe."""
