"""What a generated function computes."""

import re
import zlib
from dataclasses import dataclass
from itertools import product

from tmac_py.base.errors import InputError, MissingKernelError
from tmac_py.values.block_types import GGML_TYPES, GRID_TYPES, GgmlType, StockSpec
from tmac_py.values.scale_format import PER_ROW, SCALES_ALONE, SYMMETRIC, WITH_ZEROS, Offsets, ScaleFormat
from tmac_py.values.schedule import Schedule
from tmac_py.values.specs import WeightSpec
from tmac_py.values.variants import CodeLayout, Family

GROUP_COLS = (128, 64, 32)
TABLE_BITS = (8, 16)


@dataclass(frozen=True, slots=True, order=True)
class KernelFormat:
    """All that a kernel knows of its weights."""

    bits: int
    group_cols: int
    """The columns that share a scale. A tensor with longer groups repeats each scale."""
    scale_format: ScaleFormat
    levels: tuple[int, ...] = ()
    """An int8 for each 4-bit code. Without them the levels are evenly spaced."""
    own_levels: bool = False
    """The tensor brings the levels, and each tile holds them."""

    @property
    def has_row_levels(self) -> bool:
        """At 2 bits a tile holds levels for each of its rows, whether or not they differ."""
        return self.own_levels and self.bits == 2

    @property
    def is_even(self) -> bool:
        return not (self.levels or self.own_levels)

    @property
    def value_bits(self) -> int:
        """The width of a signed integer that holds any level, or any code less 2**(bits - 1)."""
        if self.is_even:
            return self.bits
        return 5 if self.levels and all(-16 <= level < 16 for level in self.levels) else 8

    def _can_hold(self, spec: WeightSpec) -> bool:
        if self.bits != spec.bits or spec.group_cols % self.group_cols:
            return False
        if self.own_levels != bool(spec.levels and spec.bits > 1):
            return False
        return spec.groups == 1 if self.scale_format == PER_ROW else self.scale_format == spec.scale_format

    @staticmethod
    def of_source(source: GgmlType) -> "KernelFormat":
        return KernelFormat(source.bits, source.group_size, source.scale_format, source.levels)

    @staticmethod
    def of(spec: WeightSpec) -> "KernelFormat":
        if isinstance(spec, StockSpec):
            return KernelFormat.of_source(spec.source)
        for format in INT_N_FORMATS + LEVEL_FORMATS:
            if format._can_hold(spec):
                return format
        raise MissingKernelError(
            f"Missing kernel: groups of {spec.group_cols} columns are not a multiple of 32",
            "Quantize the model with a group size of 32, 64 or 128",
        )

    def __str__(self) -> str:
        levels = f"_l{zlib.crc32(repr(self.levels).encode()):08x}" if self.levels else "_own" * self.own_levels
        return f"b{self.bits}_g{self.group_cols}_{self.scale_format}{levels}"


INT_N_FORMATS = (
    *(KernelFormat(bits, 64, PER_ROW) for bits in (1, 2, 3, 4)),
    *(KernelFormat(*values) for values in product((1, 2, 3, 4), GROUP_COLS, (SYMMETRIC, WITH_ZEROS))),
)
"""A matrix takes the first that can hold it, which is the fastest. The runtime is given them in this order."""
LEVEL_FORMATS = (
    KernelFormat(2, 128, PER_ROW, own_levels=True),
    *(
        KernelFormat(bits, group_cols, scale_format, own_levels=True)
        for bits, group_cols, scale_format in product((2, 3, 4), GROUP_COLS, (SCALES_ALONE, WITH_ZEROS))
        if bits == 2 or group_cols < 128  # it would save wider codes a few percent, and lengthen every build
    ),
)
"""The formats for INT_N with levels, in the same order."""
STOCK_FORMATS = tuple(dict.fromkeys(map(KernelFormat.of_source, GGML_TYPES.values())))
ALL_FORMATS = tuple(dict.fromkeys(INT_N_FORMATS + LEVEL_FORMATS + STOCK_FORMATS))
GRID_FORMATS = tuple(dict.fromkeys(map(KernelFormat.of_source, GRID_TYPES.values())))
"""The IQ1 to IQ3 types. They run only on panels, so they have a fold and no other kernel."""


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
    value_bits: int = 0
    """The weights' `value_bits`, or 0 if the preparation serves every width."""
    for_minimums: bool = False
    """For the `bytes` family, if the weights store minimums."""
    for_own_levels: bool = False
    """Tables are then unsigned. On AVX2, activations are rounded more coarsely, so more is summed in narrow lanes."""

    def __str__(self) -> str:
        width = f"_b{self.value_bits}" + "_minimums" * self.for_minimums if self.value_bits else ""
        return f"prepare_{self.family}{width}{'_own' * self.for_own_levels}_g{self.group_cols}_i{self.table_bits}"


@dataclass(frozen=True, slots=True)
class Kernel:
    """One product. Its schedule has no prefetch distance, which is only an argument."""

    format: KernelFormat
    schedule: Schedule
    table_bits: int = 8

    @property
    def preparation(self) -> Preparation:
        value_bits = 0 if self.schedule.layout is CodeLayout.PLANES else self.format.value_bits
        for_minimums = self.schedule.layout is CodeLayout.BYTES and self.format.scale_format.offsets is Offsets.MINIMUM
        family, format = self.schedule.family, self.format
        return Preparation(family, format.group_cols, self.table_bits, value_bits, for_minimums, format.own_levels)

    def __str__(self) -> str:
        return f"product_{self.format}_{re.sub(r'[.-]', '_', self.schedule.code_name)}_i{self.table_bits}"
