"""A product's inner loop, tiling, unrolling and prefetch distance."""

import re
from dataclasses import dataclass
from typing import Self

from tmac_py.base.errors import InputError, MissingKernelError
from tmac_py.values.isa import VARIANTS
from tmac_py.values.variants import CodeLayout, Family, Variant

PHASES = ("decode", "prefill")
MAX_PREFETCH_BYTES = 65536


@dataclass(frozen=True, slots=True, kw_only=True)
class Schedule:
    """The schedules of one family read the same weights, and give bit-identical results."""

    variant: Variant
    rows: int
    tokens: int
    unroll: int
    prefetch: int

    @classmethod
    def parse(cls, text: str, fix: str = "Run `tmac tune` again") -> Self:
        match = re.fullmatch(r"([a-z-]+)\.r([1-9]\d{0,2})\.t([1-9])\.u([1-9])\.p(\d{1,5})", text, re.ASCII)
        if not match:
            raise InputError(f"{text!r} is not a schedule such as dot.r32.t1.u4.p512", fix)
        if match[1] not in VARIANTS:
            raise MissingKernelError(
                f"Missing kernel: there is no schedule {text}",
                f"{fix}, or use one of {', '.join(VARIANTS)}",
            )
        rows, tokens, unroll, prefetch = map(int, match.groups()[1:])
        return cls(variant=VARIANTS[match[1]], rows=rows, tokens=tokens, unroll=unroll, prefetch=prefetch)

    @property
    def family(self) -> Family:
        return self.variant.family

    @property
    def layout(self) -> CodeLayout:
        return self.family.layout

    @property
    def code_name(self) -> str:
        """Names the generated code, to which the prefetch distance is only an argument."""
        return f"{self.variant}.r{self.rows}.t{self.tokens}.u{self.unroll}"

    def __str__(self) -> str:
        return f"{self.code_name}.p{self.prefetch}"
