"""What a generated function computes."""

import re
from dataclasses import dataclass
from itertools import product

from tmac_py.base.errors import InputError, MissingKernelError
from tmac_py.values.schedule import Schedule
from tmac_py.values.specs import Factors, WeightSpec
from tmac_py.values.stock import STOCK_SOURCES
from tmac_py.values.variants import Family, StackedVariant

GROUP_COLS = (128, 64, 32)
TABLE_BITS = (8, 16)


@dataclass(frozen=True, slots=True, order=True)
class KernelFormat:
    """All that a kernel knows of its weights."""

    bits: int
    group_cols: int
    """A longer group repeats its scale."""
    factors: Factors

    def can_hold(self, spec: WeightSpec) -> bool:
        if self.bits != spec.bits or spec.group_cols % self.group_cols:
            return False
        return spec.groups == 1 if self.factors is Factors.NONE else self.factors is spec.factors

    @staticmethod
    def of(spec: WeightSpec) -> "KernelFormat":
        for format in ALL_FORMATS:
            if format.can_hold(spec):
                return format
        raise MissingKernelError(
            f"Missing kernel: groups of {spec.group_cols} columns are not a multiple of 32",
            "Quantize the model with a group size of 32, 64 or 128",
        )

    def __str__(self) -> str:
        return f"b{self.bits}_g{self.group_cols}_{self.factors.name.lower()}"


INT_N_FORMATS = (
    *(KernelFormat(bits, 64, Factors.NONE) for bits in (1, 2, 3, 4)),
    *(KernelFormat(*values) for values in product((1, 2, 3, 4), GROUP_COLS, (Factors.SCALES, Factors.ZEROS))),
)
ALL_FORMATS = (
    *INT_N_FORMATS,
    *(KernelFormat(x.bits, x.group_size, x.factors) for x in STOCK_SOURCES.values() if x.factors > Factors.ZEROS),
)
"""A matrix takes the first that can hold it, which is the fastest. The runtime is given them in this order."""


def checked_table_bits(bits: object) -> int:
    if not isinstance(bits, int) or bits not in TABLE_BITS:
        raise InputError(f"The kernels have no tables of {bits!r} bits", "Use 8 or 16")
    return bits


@dataclass(frozen=True, slots=True)
class Preparation:
    """The function that turns activations into what a family's products read."""

    family: Family
    group_cols: int
    table_bits: int = 8
    code_bits: int = 0
    """Of the weights, or 0 if it serves every width."""

    def __str__(self) -> str:
        width = f"_b{self.code_bits}" if self.code_bits else ""
        return f"prepare_{self.family}{width}_g{self.group_cols}_i{self.table_bits}"


@dataclass(frozen=True, slots=True)
class Kernel:
    """One product. Its schedule has no prefetch distance, which is only an argument."""

    format: KernelFormat
    schedule: Schedule
    table_bits: int = 8

    @property
    def preparation(self) -> Preparation:
        code_bits = self.format.bits if isinstance(self.schedule.variant, StackedVariant) else 0
        return Preparation(self.schedule.family, self.format.group_cols, self.table_bits, code_bits)

    def __str__(self) -> str:
        return f"product_{self.format}_{re.sub(r'[.-]', '_', self.schedule.code_name)}_i{self.table_bits}"
