"""The memory layout of the `bytes` family's codes, and of its rounded activations.

A *code vector* has a lane for each row of one part of a tile, and in each lane a byte for each of four columns. A
group's code vectors come quad after quad, and part after part within a quad. A *pack* stores a few of them in fewer
vectors, byte by byte. kernels/runtime/layouts/bytes.c is given its fields, and so knows no width.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.tile import Tile
from tmac_py.values.instructions import Instruction
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import GRID_FORMATS, KernelFormat, Preparation
from tmac_py.values.variants import Family

GRID_TILE_ROWS = 16


class Field(NamedTuple):
    """Some bits of a code, and where in the pack they are. C's `tmac_field` has the same order."""

    code: int
    code_bit: int
    vector: int
    vector_bit: int
    bits: int


class Pack:
    """Each byte holds as many whole codes as fit. The spare bits at the top make up the others, from their top down.

    So one vector holds two of 4 bits, three hold four of 6 bits, and five hold eight of 5 bits.
    """

    def __init__(self, bits: int) -> None:
        self.codes, self.vectors = 8 // math.gcd(8, bits), bits // math.gcd(8, bits)
        per_byte, spare = divmod(8, bits)
        whole = self.vectors * per_byte
        self.fields = [Field(code, 0, code // per_byte, code % per_byte * bits, bits) for code in range(whole)]
        lender, top = self.codes - whole, 8  # each split code begins in a vector of its own, and borrows from the rest
        for own, code in enumerate(range(whole, self.codes)):
            self.fields.append(Field(code, missing := bits - spare, own, 8 - spare, spare))
            while missing:
                taken = min(missing, top - (8 - spare))
                missing, top = missing - taken, top - taken
                self.fields.append(Field(code, missing, lender, top, taken))
                lender, top = (lender + 1, 8) if top == 8 - spare else (lender, top)

    def fields_of(self, code: int) -> list[Field]:
        return [field for field in self.fields if field.code == code]


def is_stacked(isa: Isa, value_bits: int) -> bool:
    """Whether codes are multiplied where they lie, four rows to a byte, with three masks and no shift.

    Part p then multiplies the byte's lowest p + 1 codes. Its sum, less that of part p - 1, is 4**p times its result.
    """
    return value_bits == 2 and "dotprod" in isa.extensions


def _parts(isa: Isa, value_bits: int) -> int:
    return 4 if is_stacked(isa, value_bits) else 2


def byte_tile(isa: Isa, format: KernelFormat) -> Tile:
    if format in GRID_FORMATS:  # with one part, the eight columns of a grid's entry are one word
        return Tile(format, GRID_TILE_ROWS, 1)
    return Tile(format, isa.vector_bytes // 4, _parts(isa, format.value_bits))


def value_bias(isa: Isa, value_bits: int) -> int:
    """What is added to a weight's signed value to make its byte. Only VNNI takes, and needs, eight unsigned bits."""
    return isa.byte_dot.weight_bias if value_bits == 8 else 1 << value_bits - 1


def bounds_sums(isa: Isa, of: Preparation) -> bool:
    """Whether q is rounded so that two results of `vpmaddubsw` on eight unsigned bits can be added in 16 bits.

    The step is then about 1.7 times as large. In return no signs move from the weights to q, which saves a third of the
    instructions.
    """
    return of.for_own_levels and of.table_bits == 8 and isa.byte_dot is Instruction.VPMADDUBSW


def bias_for(isa: Isa, of: Preparation) -> int:
    """`value_bias`, for the products that read this preparation."""
    return 128 if bounds_sums(isa, of) else value_bias(isa, of.value_bits)


class InputLayout:
    """Byte offsets, for a number of groups that is an int or an expression. `bind` computes an offset only once.

    A *sub-block* is the columns of one integer sum: the shorter of a block and a group. A *span* is the longer.
    A record is for one token or two. Two tokens alternate in q every eight bytes, and in each number's four lanes.

    record = for each span: for each block: for each byte of the inputs its q, and each sub-block's initial sum;
                                            the step, for each part if codes are stacked;
                            each group's sum of x;
             the token scale, and the sum of all x
    """

    def __init__(self, isa: Isa, of: Preparation, groups: Any, bind: Callable[[Any], Any] = lambda x: x) -> None:
        self.tokens, self.input_bytes = 2 if of.family is Family.BYTE_PAIRS else 1, range(of.table_bits // 8)
        self.sub_block_cols, self.span_cols = sorted((BLOCK_COLS, of.group_cols))
        self.sub_blocks, self.blocks = BLOCK_COLS // self.sub_block_cols, self.span_cols // BLOCK_COLS
        self.number_lanes = 1 if self.tokens == 1 else 4
        # On NEON, repeating a lane or copying a register takes a vector pipe. So each sum loads a vector of its own.
        self.initial_sum_parts = _parts(isa, of.value_bits) if isa.simd == "neon" else 1
        self.initial_sum_lanes = 4 * self.tokens if isa.simd == "neon" else 1
        self.step_parts = _parts(isa, of.value_bits) if is_stacked(isa, of.value_bits) else 1
        self._number_bytes, self._q_bytes = 4 * self.number_lanes, self.tokens * BLOCK_COLS
        self._input_byte_bytes = self._q_bytes + self.sub_blocks * self.initial_sum_parts * 4 * self.initial_sum_lanes
        self._block_bytes = len(self.input_bytes) * self._input_byte_bytes + self.step_parts * self._number_bytes
        self.spans = bind(groups // self.sub_blocks)
        self.token_scale = bind(self.q(self.spans, 0, 0))
        self.whole_sum = self.token_scale + self._number_bytes
        self.end = self.whole_sum + self._number_bytes

    def q(self, span: Any, block: Any, byte: int) -> Any:
        span_bytes = self.blocks * self._block_bytes + self.sub_blocks * self._number_bytes
        return span * span_bytes + block * self._block_bytes + byte * self._input_byte_bytes

    def initial_sum(self, span: Any, block: Any, byte: int, sub_block: Any, part: int = 0) -> Any:
        return (
            self.q(span, block, byte)
            + self._q_bytes
            + (sub_block * self.initial_sum_parts + part) * 4 * self.initial_sum_lanes
        )

    def step(self, span: Any, block: Any, part: int) -> Any:
        return self.q(span, block, len(self.input_bytes)) + part % self.step_parts * self._number_bytes

    def sum(self, span: Any, group: Any) -> Any:
        return self.q(span, self.blocks, 0) + group * self._number_bytes
