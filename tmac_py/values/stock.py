"""The tensor types of stock llama.cpp that the kernels read as they are.

Each is a row here, which the C runtime is given too, and a reader in kernels/runtime/sources/.
"""

from dataclasses import dataclass
from typing import ClassVar

from tmac_py.base.errors import InputError
from tmac_py.values.factors import FP4_LEVELS, IQ4_LEVELS, SCALES_ALONE, SYMMETRIC, Factors, Offsets, Scales
from tmac_py.values.specs import WeightSpec


@dataclass(frozen=True, slots=True, order=True)
class StockSource:
    number: int
    """In C's `tmac_source`."""
    name: str
    block_cols: int
    block_bytes: int
    bits: int
    group_size: int
    factors: Factors
    levels: tuple[int, ...] = ()
    unit: float = 1
    """Multiplies every scale that the reader gives."""

    def spec(self, rows: int, cols: int) -> "StockSpec":
        if cols % self.block_cols:
            raise InputError(f"{cols} columns do not split into {self.name}'s blocks", "Download the model again")
        zeros = self.factors.has_offsets
        return StockSpec(rows=rows, cols=cols, bits=self.bits, group_size=self.group_size, zeros=zeros, source=self)


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class StockSpec(WeightSpec):
    MAX_BITS: ClassVar[int] = 8
    source: StockSource

    @property
    def factors(self) -> Factors:
        return self.source.factors

    @property
    def name(self) -> str:
        return f"m{self.rows}_k{self.cols}_{self.source.name.lower()}"

    def __str__(self) -> str:
        return f"{self.rows} x {self.cols}, {self.source.name}"


def source_number(spec: WeightSpec) -> int:
    """In C's `tmac_source`, where INT_N has one for each kind of levels."""
    return spec.source.number if isinstance(spec, StockSpec) else (0, 26, 27)[spec.levels]


_WITH_MINIMUM = Factors(Scales.FLOAT16, Offsets.MINIMUM)
_K_PLAIN = Factors(Scales.BYTE_MULTIPLE, Offsets.ZERO)
_K_SYMMETRIC = Factors(Scales.BYTE_MULTIPLE, Offsets.HALF_STEP)
_K_WITH_MINIMUM = Factors(Scales.BYTE_MULTIPLE, Offsets.MINIMUM)

STOCK_SOURCES = {
    source.name: source
    for source in (
        StockSource(1, "Q2_0", 64, 18, 2, 64, SYMMETRIC, unit=-1),
        StockSource(2, "Q1_0", 128, 18, 1, 128, SCALES_ALONE, unit=2),
        StockSource(3, "TQ1_0", 256, 54, 2, 128, SYMMETRIC, unit=-1),
        StockSource(4, "TQ2_0", 256, 66, 2, 128, SYMMETRIC, unit=-1),
        StockSource(5, "Q4_0", 32, 18, 4, 32, SYMMETRIC),
        StockSource(6, "Q4_1", 32, 20, 4, 32, _WITH_MINIMUM),
        StockSource(7, "Q2_K", 256, 84, 2, 16, Factors(Scales.NIBBLE_MULTIPLE, Offsets.MINIMUM)),
        StockSource(8, "Q3_K", 256, 110, 3, 16, _K_SYMMETRIC),
        StockSource(9, "Q4_K", 256, 144, 4, 32, _K_WITH_MINIMUM),
        StockSource(10, "Q5_0", 32, 22, 5, 32, SYMMETRIC),
        StockSource(11, "Q5_1", 32, 24, 5, 32, _WITH_MINIMUM),
        StockSource(12, "Q5_K", 256, 176, 5, 32, _K_WITH_MINIMUM),
        StockSource(13, "Q6_K", 256, 210, 6, 16, _K_SYMMETRIC),
        StockSource(14, "Q8_0", 32, 34, 8, 32, SYMMETRIC),
        StockSource(15, "IQ4_NL", 32, 18, 4, 32, SCALES_ALONE, IQ4_LEVELS),
        StockSource(16, "IQ4_XS", 256, 136, 4, 32, _K_PLAIN, IQ4_LEVELS),
        StockSource(17, "MXFP4", 32, 17, 4, 32, Factors(Scales.E8M0, Offsets.ZERO), FP4_LEVELS, unit=0.5),
        StockSource(18, "NVFP4", 64, 36, 4, 16, Factors(Scales.E4M3, Offsets.ZERO), FP4_LEVELS, unit=128),
    )
}


def _with_signs(*magnitudes: int) -> tuple[int, ...]:
    """A code's low three bits choose one, and its top bit negates that."""
    own = (*magnitudes, *[0] * (8 - len(magnitudes)))
    return (*own, *(-x for x in own))


_IQ2_LEVELS = _with_signs(8, 25, 43)
_IQ1_LEVELS = (-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0)
"""Eight times -1, 0 and 1, with a shift of 1/8 up or down."""

GRID_SOURCES = {
    source.name: source
    for source in (
        StockSource(19, "IQ1_S", 256, 50, 4, 32, _K_PLAIN, _IQ1_LEVELS, unit=1 / 8),
        StockSource(20, "IQ1_M", 256, 56, 4, 16, _K_PLAIN, _IQ1_LEVELS, unit=1 / 8),
        StockSource(21, "IQ2_XXS", 256, 66, 4, 32, _K_PLAIN, _IQ2_LEVELS, unit=1 / 8),
        StockSource(22, "IQ2_XS", 256, 74, 4, 16, _K_PLAIN, _IQ2_LEVELS, unit=1 / 8),
        StockSource(23, "IQ2_S", 256, 82, 4, 16, _K_PLAIN, _IQ2_LEVELS, unit=1 / 8),
        StockSource(24, "IQ3_XXS", 256, 98, 4, 32, _K_PLAIN, _with_signs(4, 12, 20, 28, 36, 44, 52, 62), unit=1 / 4),
        StockSource(25, "IQ3_S", 256, 110, 4, 32, _K_PLAIN, _with_signs(1, 3, 5, 7, 9, 11, 13, 15)),
    )
}
"""The types that store an index into a grid for several weights. They stay as they are in the file, and only panels
read them: each index is then expanded to 4-bit codes, which these rows describe."""
