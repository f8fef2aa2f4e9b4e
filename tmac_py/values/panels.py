"""The generated functions that multiply a long batch: a fold, a rounding and a microkernel."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Final, Literal, Self, TypeAlias

from tmac_py.base.errors import MissingKernelError
from tmac_py.values.instructions import Instruction
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.scale_format import Scales
from tmac_py.values.variants import CodeLayout

PANEL_ROWS, PANEL_COLS = 64, 256
PANELS_KEY: Final = "panels"
NO_PANELS: Final = "off"


@dataclass(frozen=True, slots=True)
class Microkernel:
    """Multiplies a panel by a tile of tokens. All microkernels give bit-identical results."""

    instruction: Instruction
    rows: int
    """The rows that are summed in registers together."""
    tokens: int
    is_unpaired: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        pattern = rf"({'|'.join(Instruction)})(-unpaired)?\.r([1-9]\d?)\.t([1-9]\d?)"
        if not (match := re.fullmatch(pattern, text, re.ASCII)):
            raise MissingKernelError(
                f"Missing kernel: there is no microkernel {text}", f"Run `tmac tune` again, or write {NO_PANELS}"
            )
        return cls(Instruction(match[1]), int(match[3]), int(match[4]), bool(match[2]))

    @property
    def name(self) -> str:
        return f"{self.instruction}{'-unpaired' * self.is_unpaired}.r{self.rows}.t{self.tokens}"

    @property
    def needs(self) -> str:
        """A word of /proc/cpuinfo that no instruction set asks for, or nothing."""
        return "sme2" if self.instruction is Instruction.SMOPA else ""


Panels: TypeAlias = Microkernel | Literal["off"]
"""What a kcfg's section for a core may say of long batches."""


def panels_text(panels: Panels) -> str:
    return panels if panels == NO_PANELS else panels.name


@dataclass(frozen=True, slots=True)
class Fold:
    """Packs tiles of weights into an int8 panel, with their groups' scales and offsets multiplied in."""

    format: KernelFormat
    layout: CodeLayout
    slice_cols: int
    weight_bias: int

    @classmethod
    def for_instruction(cls, format: KernelFormat, layout: CodeLayout, instruction: Instruction) -> Self:
        return cls(format, layout, instruction.slice_cols, instruction.weight_bias)

    def __str__(self) -> str:
        return f"fold_{self.format}_{self.layout}_c{self.slice_cols}_z{self.weight_bias}"


class KBlocking(StrEnum):
    """How a panel's columns are split into k-blocks, each of which is one integer sum. The order is C's."""

    WHOLE = "whole"
    WITH_MINIMUMS = "with_minimums"  # and then a short k-block for Q2_K's minimums, which would not fold exactly
    HALVES = "halves"  # in each of which a token's largest activation has 7 more bits, and so coarsens no other

    @staticmethod
    def of(format: KernelFormat) -> "KBlocking":
        """ggml rounds activations in blocks of 256 for the types with super-blocks, and of 32 for the others."""
        if not format.scale_format.has_super_blocks:
            return KBlocking.HALVES
        return KBlocking.WITH_MINIMUMS if format.scale_format.scales is Scales.NIBBLE_MULTIPLE else KBlocking.WHOLE

    @property
    def cols(self) -> int:
        return PANEL_COLS // 2 if self is KBlocking.HALVES else PANEL_COLS


@dataclass(frozen=True, slots=True)
class Rounding:
    """Rounds a k-block of one token's activations, for the microkernels of an instruction."""

    instruction: Instruction
    k_blocking: KBlocking

    def __str__(self) -> str:
        return f"round_{self.k_blocking}_for_{self.instruction}"


@dataclass(frozen=True, slots=True)
class PanelProduct:
    microkernel: Microkernel
    k_blocking: KBlocking

    @property
    def instruction(self) -> Instruction:
        return self.microkernel.instruction

    def __str__(self) -> str:
        return f"microkernel_{self.k_blocking}_{re.sub('[.-]', '_', self.microkernel.name)}"
