"""What a kernel computes, and how it goes about it."""

import re
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from tmac_py.codegen.isa import Isa
from tmac_py.errors import InputError
from tmac_py.specs import WeightSpec

PHASES = ("decode", "prefill")
TILES_IN_FLIGHT = (1, 2, 4)
TOKENS_PER_TILE = (1, 2, 4, 8)
UNROLLS = (1, 2, 4, 8)
MAX_PREFETCH_BYTES = 65536
GROUP_COLS = (128, 64, 32)
TABLE_BITS = (8, 16)


@dataclass(frozen=True, slots=True, order=True)
class KernelFormat:
    """All that a kernel knows of its weights. kernels/runtime/plan.c derives the same."""

    bits: int
    group_cols: int
    """A longer group repeats its scale."""
    floats: str
    """What is stored for each group: "scales", "zeros" as well, or "none" if each row has only one scale."""

    @classmethod
    def of(cls, spec: WeightSpec) -> Self:
        if spec.group_cols % 32:
            raise InputError(
                f"Missing kernel: groups of {spec.group_cols} columns are not a multiple of 32",
                "Quantize the model with a group size of 32, 64 or 128",
            )
        if spec.groups == 1 and spec.cols % 64 == 0:
            return cls(spec.bits, 64, "none")
        group_cols = next(cols for cols in GROUP_COLS if spec.group_cols % cols == 0)
        return cls(spec.bits, group_cols, "zeros" if spec.zeros else "scales")

    @property
    def block_cols(self) -> int:
        """Activations that share one table step."""
        return min(self.group_cols, 64)

    @property
    def float_count(self) -> int:
        return ("none", "scales", "zeros").index(self.floats)


ALL_FORMATS = (
    *(KernelFormat(*values) for values in product((1, 2, 3, 4), GROUP_COLS, ("scales", "zeros"))),
    *(KernelFormat(bits, 64, "none") for bits in (1, 2, 3, 4)),
)


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class Schedule:
    """All schedules of an instruction set read the same weights, and those of one method give the same bits."""

    variant: str
    rows: int
    tokens: int
    unroll: int
    prefetch: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([a-z-]+)\.r([1-9]\d{0,2})\.t([1-9])\.u([1-9])\.p(\d{1,5})", text, re.ASCII)
        if not match:
            raise InputError(f"{text!r} is not a schedule such as dot.r32.t1.u4.p512", "Run `tmac tune` again")
        rows, tokens, unroll, prefetch = map(int, match.groups()[1:])
        return cls(variant=match[1], rows=rows, tokens=tokens, unroll=unroll, prefetch=prefetch)

    @property
    def method(self) -> str:
        """Either sums are looked up in "tables", or unpacked codes are multiplied by int8 activations: "direct"."""
        return "direct" if self.has("direct") else "tables"

    def has(self, word: str) -> bool:
        return word in self.variant.split("-")

    @property
    def code_name(self) -> str:
        """Names the generated code, to which the prefetch distance is only an argument."""
        return f"{self.variant}.r{self.rows}.t{self.tokens}.u{self.unroll}"

    def exists_on(self, isa: Isa) -> bool:
        tiles = self.rows / isa.tile_rows
        if self.method == "direct" and (tiles != 1 or self.tokens == 1 or self.unroll != 1):
            return False
        knobs_fit = tiles in TILES_IN_FLIGHT and self.tokens in TOKENS_PER_TILE and self.unroll in UNROLLS
        return knobs_fit and self.variant in isa.variants and self.prefetch <= MAX_PREFETCH_BYTES

    def __str__(self) -> str:
        return f"{self.code_name}.p{self.prefetch}"


def checked_table_bits(bits: object) -> int:
    if not isinstance(bits, int) or bits not in TABLE_BITS:
        raise InputError(f"The kernels have no tables of {bits!r} bits", "Use 8 or 16")
    return bits


def _wide_suffix(table_bits: int) -> str:
    return "_wide" * (table_bits == 16)


@dataclass(frozen=True, slots=True, order=True)
class Preparation:
    """The function that turns activations into what a method's products read."""

    method: str
    group_cols: int
    table_bits: int = 8

    @property
    def symbol(self) -> str:
        return f"tmac_prepare_{self.method}_g{self.group_cols}{_wide_suffix(self.table_bits)}"


@dataclass(frozen=True, slots=True, order=True)
class Kernel:
    format: KernelFormat
    schedule: Schedule
    table_bits: int = 8

    @classmethod
    def checked(cls, isa: Isa, format: KernelFormat, schedule: Schedule, table_bits: int = 8) -> Self:
        if checked_table_bits(table_bits) != 8 and schedule.method != "tables":
            raise InputError(f"The schedule {schedule} has no tables", "Use it at 8 bits, or choose another")
        if not schedule.exists_on(isa):
            raise InputError(
                f"Missing kernel: there is no {isa.name} schedule {schedule}",
                "Run `tmac tune` again, or run without this kcfg",
            )
        return cls(format, replace(schedule, prefetch=0), table_bits)

    @property
    def preparation(self) -> Preparation:
        return Preparation(self.schedule.method, self.format.group_cols, self.table_bits)

    @property
    def symbol(self) -> str:
        form = f"b{self.format.bits}_g{self.format.group_cols}_{self.format.floats}"
        return f"tmac_product_{form}_{re.sub(r'[.-]', '_', self.schedule.code_name)}{_wide_suffix(self.table_bits)}"
