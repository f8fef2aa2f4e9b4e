"""The memory layout of one token's lookup tables and their floats."""

from collections.abc import Callable
from typing import Any

from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Preparation

BLOCK_COLS = 64  # columns that share one step, unless the group is shorter


def block_cols(group_cols: int, for_own_levels: bool) -> int:
    """With levels, three sums become floats at the end of a block, so it is the whole group."""
    return group_cols if for_own_levels else min(group_cols, BLOCK_COLS)


def adds_in_bytes(isa: Isa, of: Preparation) -> bool:
    """Whether the entries of two neighbouring quads are added before they are widened.

    That makes the step about 1.6 times as large, and halves the widening, which takes AVX2 three instructions.
    """
    return of.for_own_levels and of.table_bits == 8 and isa.simd == "avx2"


class TableLayout:
    """Byte offsets, for a number of groups that is an int or an expression. `bind` computes an offset only once.

    token = the first bytes of all tables, 16 for each quad; with 16-bit tables, all their second bytes;
            for each group: half of each block's step, and the sum of x;
            the token scale, and the sum of all x
    """

    def __init__(self, of: Preparation, groups: Any, bind: Callable[[Any], Any] = lambda x: x) -> None:
        self._group_cols, self.block_cols = of.group_cols, block_cols(of.group_cols, of.for_own_levels)
        self.blocks = of.group_cols // self.block_cols
        self.entry_bytes, self.byte_stride = range(of.table_bits // 8), bind(self.tables(groups))
        self._floats = bind(len(self.entry_bytes) * self.byte_stride)
        self.token_scale = bind(self.half_step(groups, 0))
        self.whole_sum = self.token_scale + 4
        self.end = self.token_scale + 8

    def tables(self, group: Any) -> Any:
        return group * (4 * self._group_cols)

    def half_step(self, group: Any, block: Any) -> Any:
        return self._floats + 4 * (group * (self.blocks + 1) + block)

    def sum(self, group: Any) -> Any:
        return self.half_step(group, self.blocks)
