"""The choices that a table method makes, as parameters to experiment with."""

from dataclasses import dataclass

from tmac_py.base.errors import InputError


@dataclass(frozen=True, slots=True, kw_only=True)
class Tables:
    """The defaults are what the generated kernels do."""

    bits: int = 8
    """Of an entry, from 2 to 16."""
    block_cols: int | None = None
    """The activations that share one step. None is 64, or 32 where the weights' groups need it."""
    fast_aggregation: bool = False
    """T-MAC's: entries are averaged in pairs, rounding up, instead of being summed in wider integers."""
    round_outliers: bool = False
    """A huge activation goes into the tables like any other, instead of being multiplied exactly."""

    def __post_init__(self) -> None:
        if not isinstance(self.bits, int) or not 2 <= self.bits <= 16:
            raise InputError(f"Tables cannot have {self.bits!r} bits", "Give a whole number from 2 to 16")
        if self.block_cols is not None and (not isinstance(x := self.block_cols, int) or x <= 0 or x % 4):
            raise InputError(f"A block cannot have {self.block_cols!r} columns", "Give a positive multiple of 4")

    def __str__(self) -> str:
        blocks = f", blocks of {self.block_cols}" if self.block_cols else ""
        aggregation = ", fast aggregation" if self.fast_aggregation else ""
        outliers = ", rounded outliers" if self.round_outliers else ""
        return f"{self.bits}-bit tables{blocks}{aggregation}{outliers}"
