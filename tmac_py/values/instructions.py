"""The instructions that multiply bytes and add the products."""

from enum import StrEnum


class Instruction(StrEnum):
    VPMADDUBSW = "vpmaddubsw"
    VPDPBUSD = "vpdpbusd"
    SMLAL = "smlal"
    SDOT = "sdot"
    SMMLA = "smmla"
    SMOPA = "smopa"

    @property
    def slice_cols(self) -> int:
        """The columns of a row that one instruction multiplies: a k-slice."""
        return 8 if self is Instruction.SMMLA else 4

    @property
    def weight_bias(self) -> int:
        """What is added to a signed 8-bit weight to make the byte that this instruction takes."""
        return 128 if self is Instruction.VPDPBUSD else 0
