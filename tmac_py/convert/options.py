"""What the user may choose when packing. The defaults are all that suits a file that is already packed."""

from dataclasses import dataclass

from tmac_py.base.errors import InputError


@dataclass(frozen=True, slots=True, kw_only=True)
class PackOptions:
    bits: int | None = None
    group_size: int | None = None
    rounding: str | None = None
    output_type: str | None = None
    embedding_type: str | None = None
    no_check: bool = False
    """Skips the checks of the weights and the comparison with the checkpoint, and stores no witness."""

    def __post_init__(self) -> None:
        if self.is_stock and self.group_size:
            raise InputError("llama.cpp's types have groups of their own", "Leave out --group-size")
        if self.is_stock and self.bits == 1:
            raise InputError("--rounding stock has types of 2 to 4 bits", "For 1 bit, leave it out")

    @property
    def is_stock(self) -> bool:
        """Whether floats are rounded to llama.cpp's own types, and not to INT_N."""
        return self.rounding == "stock"
