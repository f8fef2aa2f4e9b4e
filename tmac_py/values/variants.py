"""The inner loops that a schedule can name. Each has one spelling, which kcfgs and trial logs store."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, TypeAlias


class CodeLayout(StrEnum):
    """The order of the codes in memory. A tensor has one, which all its kernels read."""

    PLANES = "planes"
    STACKED = "stacked"
    BYTES = "bytes"


class Family(StrEnum):
    """Kernels of one family read the same prepared activations, and give the same bits."""

    TABLES = "tables"
    DOTS = "dots"
    STACKED = "stacked"
    STACKED_PAIRS = "stacked_pairs"  # on the same weights, with tokens that are prepared two at a time
    BYTES = "bytes"
    BYTE_PAIRS = "byte_pairs"  # likewise

    @property
    def layout(self) -> CodeLayout:
        return _LAYOUTS[self]


_LAYOUTS = {
    **dict.fromkeys((Family.TABLES, Family.DOTS), CodeLayout.PLANES),
    **dict.fromkeys((Family.STACKED, Family.STACKED_PAIRS), CodeLayout.STACKED),
    **dict.fromkeys((Family.BYTES, Family.BYTE_PAIRS), CodeLayout.BYTES),
}


class Summing(StrEnum):
    """How looked-up bytes are added."""

    PAIRS = "pairs"  # two at a time, into 16 bits
    DOT = "dot"  # four at a time, into 32


class Splitting(StrEnum):
    """How a byte's nibbles become lookup indices. The comments name NEON's instructions."""

    INSERT = ""  # `sri` and `sli`
    SELECT = "select"  # `sri` and `bif`, for cores with few shift pipes
    MASK = "mask"  # `and`, `ushr` and `orr`


@dataclass(frozen=True, slots=True)
class TableVariant:
    family: ClassVar[Family] = Family.TABLES
    summing: Summing
    splitting: Splitting = Splitting.INSERT
    is_pipelined: bool = False
    """The next chunk is loaded while this one is summed, for in-order cores."""
    is_unpaired: bool = False
    """No `ldp` of two vectors, on which a Cortex-A55 stalls."""

    def __str__(self) -> str:
        flags = {"pipelined": self.is_pipelined, "unpaired": self.is_unpaired}
        return "-".join(filter(None, [self.summing, self.splitting, *(word for word in flags if flags[word])]))


@dataclass(frozen=True, slots=True)
class _DotProductVariant:
    """An inner loop that multiplies codes by int8 activations. A subclass gives its name and its families."""

    name: ClassVar[str]
    plain_family: ClassVar[Family]
    mmla_family: ClassVar[Family]
    uses_mmla: bool = False
    is_unpaired: bool = False

    @property
    def family(self) -> Family:
        return self.mmla_family if self.uses_mmla else self.plain_family

    def __str__(self) -> str:
        return self.name + "-mmla" * self.uses_mmla + "-unpaired" * self.is_unpaired


class DotVariant(_DotProductVariant):
    name, plain_family, mmla_family = "direct", Family.DOTS, Family.DOTS


class StackedVariant(_DotProductVariant):
    name, plain_family, mmla_family = "stacked", Family.STACKED, Family.STACKED_PAIRS


class ByteVariant(_DotProductVariant):
    name, plain_family, mmla_family = "bytes", Family.BYTES, Family.BYTE_PAIRS


Variant: TypeAlias = TableVariant | DotVariant | StackedVariant | ByteVariant
