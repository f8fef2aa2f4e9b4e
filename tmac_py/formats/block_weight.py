"""A matrix on the grid of one of ggml's block types."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tmac_py.formats import blocks
from tmac_py.formats.ggml_types import BLOCKS, TYPE_IDS
from tmac_py.values.scale_format import IQ4_LEVELS
from tmac_py.values.weights import Array


@dataclass(frozen=True, slots=True)
class BlockType:
    """W = scale * (level - centre), or scale * level - minimum. A level is a code, or its entry in `levels`."""

    name: str
    encode: Callable[..., Array]
    top: int
    """The highest code."""
    centre: float | None
    """None if the type has minimums."""
    sub_block: int = 0
    sub_top: int = 0
    """A K type's blocks have sub-blocks, whose scales and minimums are whole multiples, up to this, of the block's."""
    levels: tuple[int, ...] = ()

    @property
    def type_id(self) -> int:
        return TYPE_IDS[self.name]

    @property
    def bits(self) -> int:
        return self.top.bit_length()

    @property
    def block_cols(self) -> int:
        return BLOCKS[self.type_id][0]

    @property
    def group_size(self) -> int:
        """The columns that share a scale."""
        return self.sub_block or self.block_cols

    @property
    def stored_bits(self) -> float:
        """For each weight, with its share of the scales."""
        return 8 * BLOCKS[self.type_id][1] / self.block_cols

    def fits(self, cols: int) -> bool:
        return not cols % self.block_cols


BLOCK_TYPES = {
    kind.name: kind
    for kind in (  # smallest first
        BlockType("Q1_0", blocks.q1_0, 1, 0.5),
        BlockType("TQ1_0", blocks.tq1_0, 2, 1),
        BlockType("TQ2_0", blocks.tq2_0, 2, 1),
        BlockType("Q2_0", blocks.q2_0, 3, 1),
        BlockType("Q2_K", blocks.q2_k, 3, None, 16, 15),
        BlockType("Q3_K", blocks.q3_k, 7, 4, 16, 31),
        BlockType("IQ4_XS", blocks.iq4_xs, 15, 0, 32, 31, IQ4_LEVELS),
        BlockType("IQ4_NL", blocks.q4_0, 15, 0, levels=IQ4_LEVELS),
        BlockType("Q4_0", blocks.q4_0, 15, 8),
        BlockType("Q4_K", blocks.q4_k, 15, None, 32, 63),
        BlockType("Q4_1", blocks.q4_1, 15, None),
        BlockType("Q5_0", blocks.q5_0, 31, 16),
        BlockType("Q5_K", blocks.q5_k, 31, None, 32, 63),
        BlockType("Q6_K", blocks.q6_k, 63, 32, 16, 127),
        BlockType("Q8_0", blocks.q8_0, 255, 128),
    )
}


@dataclass(frozen=True, slots=True)
class BlockWeight:
    """`codes` is [row, column]. The float16 `scales` and `minimums` are [row, block], and their int8 multiples
    [row, group]. Without sub-blocks a scale's multiple is 1, and with a centre a minimum's is 0."""

    kind: BlockType
    codes: Array
    scales: Array
    scale_multiples: Array
    minimums: Array
    minimum_multiples: Array

    @property
    def levels(self) -> Array:
        return np.array(self.kind.levels, np.int8)[self.codes] if self.kind.levels else self.codes

    def take_rows(self, rows: slice | Array) -> "BlockWeight":
        parts = self.codes, self.scales, self.scale_multiples, self.minimums, self.minimum_multiples
        return BlockWeight(self.kind, *(part[rows] for part in parts))

    def dequantize(self) -> Array:
        def of_groups(qparams: Array, multiples: Array) -> Array:
            return np.asarray(qparams.astype(np.float32)[..., None, None] * multiples.reshape(*qparams.shape, -1, 1))

        values = self.levels.reshape(*self.scales.shape, -1, self.kind.group_size).astype(np.float32)
        values -= np.float32(self.kind.centre or 0)
        values *= of_groups(self.scales, self.scale_multiples)
        values -= of_groups(self.minimums, self.minimum_multiples)
        return values.reshape(self.codes.shape)

    def encode(self) -> Array:
        """The bytes of each row."""
        kind, count = self.kind, self.scales.size
        pairs = [(self.scales, self.scale_multiples), (self.minimums, self.minimum_multiples)]
        qparams = []
        for own, multiples in pairs if kind.centre is None else pairs[:1]:
            qparams.append(own.reshape(count, 1))
            qparams += [multiples.reshape(count, -1).astype(np.int16)] if kind.sub_block else []
        return kind.encode(self.codes.reshape(count, -1), *qparams).reshape(len(self.codes), -1)
