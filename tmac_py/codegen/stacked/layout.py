"""The memory layout of stacked codes and their activations. kernels/runtime/layouts/stacked.c writes the codes.

A tile is as in tile.py. Each group's codes come a block of 32 columns at a time. A
*stack* is a vector with a lane for each row of half a tile, and a byte for each of four columns:

    byte = code[row, col] + 2**bits * code[row + 4, col]

At 4 bits a block is its eight stacks, and the upper code has 8 taken off, so that the byte is signed. At 3 bits a stack
fills only six bits of each byte. So three vectors hold a stack each, and in their two top bits a fourth.
"""

from collections.abc import Callable
from typing import Any

from tmac_py.codegen.dots.layout import BLOCK_COLS

TOKENS_IN_REGISTERS = 4  # with one tile; each token takes six registers


class RoundedLayout:
    """Byte offsets, for a number of groups that is an int or an expression. `bind` computes an offset only once.

    A record is for one token or two. Two tokens alternate in q every eight bytes, and in each number's four lanes.

    record = for each group: for each block its q, and each half's initial sum and step; the sum of x;
             the token scale, and the sum of all x
    """

    def __init__(self, tokens: int, group_cols: int, groups: Any, bind: Callable[[Any], Any] = lambda x: x) -> None:
        self.blocks, self.number_lanes = group_cols // BLOCK_COLS, 1 if tokens == 1 else 4
        self._q_bytes, self._number_bytes = tokens * BLOCK_COLS, 4 * self.number_lanes
        self.initial_sum_lanes = 4 * tokens
        self._block_bytes = self._q_bytes + 2 * (4 * self.initial_sum_lanes + self._number_bytes)
        self.token_scale = bind(self.rounded(groups, 0))
        self.whole_sum = self.token_scale + self._number_bytes
        self.end = self.whole_sum + self._number_bytes

    def rounded(self, group: Any, block: Any) -> Any:
        return group * (self.blocks * self._block_bytes + self._number_bytes) + block * self._block_bytes

    def initial_sum(self, group: Any, block: Any, half: int) -> Any:
        """Each accumulator loads its own vector, because a broadcast or a register copy takes a vector pipe."""
        return self.rounded(group, block) + self._q_bytes + 4 * self.initial_sum_lanes * half

    def step(self, group: Any, block: Any, half: int) -> Any:
        return self.initial_sum(group, block, 2) + half * self._number_bytes

    def sum(self, group: Any) -> Any:
        return self.rounded(group, self.blocks)
