"""What a kernel computes, and how it goes about it."""

import re
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from tmac_py.codegen.isa import Isa
from tmac_py.errors import InputError
from tmac_py.resources import TUNING, read_toml
from tmac_py.specs import WeightSpec

PHASES = ("decode", "prefill")
TILES_IN_FLIGHT = (1, 2, 4)
TOKENS_PER_TILE = (1, 2, 4, 8)
UNROLLS = (1, 2, 4, 8)
MAX_PREFETCH_BYTES = 65536


@dataclass(frozen=True, slots=True, order=True)
class KernelFormat:
    """All that a kernel knows of its weights. The shape and the group size are arguments."""

    bits: int
    block_cols: int
    """Activations that share one table scale."""
    zeros: bool

    @classmethod
    def of(cls, spec: WeightSpec) -> Self:
        if spec.group_cols % 32:
            raise InputError(
                f"Missing kernel: groups of {spec.group_cols} columns are not a multiple of 32",
                "Quantize the model with a group size of 32, 64 or 128",
            )
        return cls(spec.bits, 32 if spec.group_cols % 64 else 64, spec.zeros)


ALL_FORMATS = tuple(KernelFormat(*values) for values in product((1, 2, 3, 4), (32, 64), (False, True)))


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class Schedule:
    """Every schedule of an instruction set reads the same weights and tables, and gives the same bits."""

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
    def code_name(self) -> str:
        """Names the generated code, to which the prefetch distance is only an argument."""
        return f"{self.variant}.r{self.rows}.t{self.tokens}.u{self.unroll}"

    def __str__(self) -> str:
        return f"{self.code_name}.p{self.prefetch}"


@dataclass(frozen=True, slots=True, order=True)
class Kernel:
    format: KernelFormat
    schedule: Schedule

    @classmethod
    def checked(cls, isa: Isa, format: KernelFormat, schedule: Schedule) -> Self:
        if (
            schedule.variant not in isa.variants
            or schedule.rows not in [tiles * isa.tile_rows for tiles in TILES_IN_FLIGHT]
            or schedule.tokens not in TOKENS_PER_TILE
            or schedule.unroll not in UNROLLS
            or schedule.prefetch > MAX_PREFETCH_BYTES
        ):
            raise InputError(
                f"Missing kernel: there is no {isa.name} schedule {schedule}",
                "Run `tmac tune` again, or run without this kcfg",
            )
        return cls(format, replace(schedule, prefetch=0))

    @property
    def symbol(self) -> str:
        form = f"b{self.format.bits}_c{self.format.block_cols}_z{int(self.format.zeros)}"
        return f"tmac_product_{form}_{re.sub(r'[.-]', '_', self.schedule.code_name)}"


def default_schedule(isa: Isa, role: str) -> Schedule:
    """`role` is a phase, or "edge" for the kernel that finishes leftover rows."""
    return Schedule.parse(read_toml(TUNING / "default-schedules.toml")[isa.name][role])


def default_kernels(isa: Isa, format: KernelFormat) -> set[Kernel]:
    return {Kernel.checked(isa, format, default_schedule(isa, role)) for role in (*PHASES, "edge")}
