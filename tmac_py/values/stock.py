"""The tensor types of stock llama.cpp that the kernels read as they are. kernels/runtime/sources/blocks.c has them."""

from dataclasses import dataclass

from tmac_py.base.errors import InputError
from tmac_py.values.specs import Factors, WeightSpec


@dataclass(frozen=True, slots=True, order=True)
class StockSource:
    name: str
    number: int
    """In C's `tmac_source`."""
    block_cols: int
    bits: int
    group_size: int
    factors: Factors

    def spec(self, rows: int, cols: int) -> "StockSpec":
        if cols % self.block_cols:
            raise InputError(f"{cols} columns do not split into {self.name}'s blocks", "Download the model again")
        zeros = self.factors.has_offsets
        return StockSpec(rows=rows, cols=cols, bits=self.bits, group_size=self.group_size, zeros=zeros, source=self)


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class StockSpec(WeightSpec):
    source: StockSource

    @property
    def factors(self) -> Factors:
        return self.source.factors

    @property
    def name(self) -> str:
        return f"m{self.rows}_k{self.cols}_{self.source.name.lower()}"

    def __str__(self) -> str:
        return f"{self.rows} x {self.cols}, {self.source.name}"


STOCK_SOURCES = {
    source.name: source
    for source in (
        StockSource("Q2_0", 1, 64, 2, 64, Factors.SCALES),
        StockSource("Q1_0", 2, 128, 1, 128, Factors.CENTRED),
        StockSource("TQ1_0", 3, 256, 2, 256, Factors.SCALES),
        StockSource("TQ2_0", 4, 256, 2, 256, Factors.SCALES),
        StockSource("Q4_0", 5, 32, 4, 32, Factors.SCALES),
        StockSource("Q4_1", 6, 32, 4, 32, Factors.ZEROS),
        StockSource("Q2_K", 7, 256, 2, 16, Factors.SUPER_ZEROS),
        StockSource("Q3_K", 8, 256, 3, 16, Factors.SUPER_SCALES),
        StockSource("Q4_K", 9, 256, 4, 32, Factors.SUPER_ZEROS),
    )
}
