"""Weights in bit planes, which tables and dots read. kernels/runtime/families/tile.c and planes.c write it.

tile  = for each group: its chunks, a float16 scale for each row, and perhaps a float16 offset for each;
        then a float32 unit for each row, or, where groups have no factors, its only scale and its only offset
chunk = `isa.chunk_cols` columns of the tile's rows, as the vectors that `code_vectors` lists

With super-blocks, each 256 columns begin with a float16 d for each row, and perhaps a float16 m. A group then has
bytes in place of its float16 factors: each row's multiplier of d, and perhaps each row's of m. At 2 bits those two
are the low and the high nibble of one byte.
"""

from tmac_py.codegen.family import Size, WeightFormat
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.specs import SUPER_BLOCK_COLS, Factors

HALVES = (0, 1)  # a tile is two vectors of rows

PlaneValues = tuple[int, int]
"""What the first and the second half of a row's lane are worth: 2**plane, or 0 where that half is another row's."""


def code_vectors(bits: int) -> list[dict[int, PlaneValues]]:
    """What each vector of a chunk holds, for each half of the tile that it serves.

    Planes come in pairs, a vector for each half. An odd last plane has one vector, which the two halves share.
    """
    vectors = [{half: (1 << plane, 2 << plane)} for plane in range(0, bits - 1, 2) for half in HALVES]
    top = 1 << (bits - 1)
    return [*vectors, {0: (top, 0), 1: (0, top)}] if bits % 2 else vectors


class PlaneLayout:
    def __init__(self, isa: Isa, format: KernelFormat) -> None:
        self._isa, self.vectors = isa, code_vectors(format.bits)
        self.chunk_bytes = len(self.vectors) * isa.vector_bytes
        self.code_bytes = format.group_cols // isa.chunk_cols * self.chunk_bytes
        float_bytes, is_nested = 2 * isa.tile_rows * format.factors.count, format.factors.has_super_blocks
        self.multipliers_share_a_byte = format.factors is Factors.SUPER_ZEROS and format.bits == 2
        multiplier_bytes = isa.tile_rows * (1 if self.multipliers_share_a_byte else format.factors.count)
        self.group_bytes = self.code_bytes + (multiplier_bytes if is_nested else float_bytes)
        self.super_groups = SUPER_BLOCK_COLS // format.group_cols if is_nested else 1
        self.header_bytes = float_bytes if is_nested else 0
        self.mean_group_bytes = self.group_bytes + self.header_bytes // self.super_groups
        self._tail_bytes = 4 * isa.tile_rows * (2 if format.factors is Factors.NONE else 1)

    @property
    def weight_format(self) -> WeightFormat:
        return WeightFormat(
            tile_rows=self._isa.tile_rows,
            lookup_quads=self._isa.quads,
            code_bytes=self.code_bytes,
            tile=Size(self._tail_bytes, self.mean_group_bytes),
            overread_bytes=self.chunk_bytes,  # a pipelined kernel loads one chunk too many
        )
