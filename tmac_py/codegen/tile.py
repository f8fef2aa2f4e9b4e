"""A tile of weights, whatever the order of its codes. kernels/runtime/layouts/tile.c writes it.

tile = for each group: its codes, a scale for each row, and perhaps an offset for each;
       then a float32 row scale for each row, and a float32 offset too where the groups store no scales;
       then, if the tensor brings levels, an int8 for each, and another for its residual in 254ths

At 2 bits each row has four levels. Wider codes have one table of 16, repeated to fill a vector.

With super-blocks, each 256 columns begin with a float16 d for each row, and perhaps a float16 m. A group's scale and
minimum are then multipliers of those.
"""

from dataclasses import dataclass

from tmac_py.codegen.family import Size, WeightFormat
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.scale_format import SUPER_BLOCK_COLS, Scales


@dataclass(frozen=True, slots=True)
class Tile:
    format: KernelFormat
    lanes: int
    """Rows in one vector of results."""
    parts: int
    """Vectors of results in a tile."""

    @property
    def rows(self) -> int:
        return self.lanes * self.parts

    @property
    def code_bytes(self) -> int:
        """The size of one group's codes."""
        return self.rows * self.format.group_cols * self.format.bits // 8

    @property
    def group_bytes(self) -> int:
        scale_format = self.format.scale_format
        qparam_bits = {Scales.FLOAT16: 16, Scales.NIBBLE_MULTIPLE: 4}.get(scale_format.scales, 8)
        return self.code_bytes + self.rows * scale_format.per_group * qparam_bits // 8

    @property
    def super_groups(self) -> int:
        return SUPER_BLOCK_COLS // self.format.group_cols if self.format.scale_format.has_super_blocks else 1

    @property
    def header_bytes(self) -> int:
        return 2 * self.rows * self.format.scale_format.per_group if self.format.scale_format.has_super_blocks else 0

    @property
    def mean_group_bytes(self) -> int:
        return self.group_bytes + self.header_bytes // self.super_groups

    @property
    def float_bytes(self) -> int:
        """The size of the row scales and offsets, which lie between the last group and the levels."""
        return 4 * self.rows * (1 if self.format.scale_format.per_group else 2)

    @property
    def level_bytes(self) -> int:
        """The size of all levels' first int8. Their residuals take as much again."""
        return 4 * (self.rows if self.format.has_row_levels else self.lanes) * self.format.own_levels

    @property
    def weight_format(self) -> WeightFormat:
        """The fields that all layouts have. Each layout adds its own."""
        assert self.header_bytes % self.super_groups == 0
        return WeightFormat(
            tile_rows=self.rows,
            lanes=self.lanes,
            code_bytes=self.code_bytes,
            group_bytes=self.group_bytes,
            header_bytes=self.header_bytes,
            level_bytes=self.level_bytes,
            tile=Size(self.float_bytes + 2 * self.level_bytes, self.mean_group_bytes),
        )
