"""The memory layout of a pair of tokens' rounded activations."""

from collections.abc import Callable
from typing import Any

from tmac_py.values.isa import Isa

BLOCK_COLS = 32  # columns that share one step; with more, one outlier would cost the rest too much precision
CODE_BIAS = 8  # where sums have 16 bits, 4-bit codes fit them only if they count from -8


def activation_copies(isa: Isa) -> int:
    """How many times each pair of bytes is repeated. AVX2 can broadcast four bytes with a plain load, but not two."""
    return 2 if isa.simd == "avx2" else 1


class PairLayout:
    """Byte offsets, for a number of groups that is an int or an expression. `bind` computes an offset only once.

    Each number is two words, one for each token.

    pair = for each group: its blocks of q; each block's step, and its sum of -CODE_BIAS * q, twice as an int16;
                           the sum of step * q, and the sum of x;
           the token scale, and the sum of all x
    """

    def __init__(self, isa: Isa, group_cols: int, groups: Any, bind: Callable[[Any], Any] = lambda x: x) -> None:
        self.blocks, self._block_bytes = group_cols // BLOCK_COLS, 2 * BLOCK_COLS * activation_copies(isa)
        self.token_scale = bind(self.rounded(groups, 0))
        self.whole_sum = self.token_scale + 8
        self.end = self.token_scale + 16

    def rounded(self, group: Any, block: Any) -> Any:
        return group * (self.blocks * (self._block_bytes + 16) + 16) + block * self._block_bytes

    def step(self, group: Any, block: Any) -> Any:
        return self.rounded(group, self.blocks) + 16 * block

    def bias(self, group: Any, block: Any) -> Any:
        return self.step(group, block) + 8

    def rounded_sum(self, group: Any) -> Any:
        return self.step(group, self.blocks)

    def sum(self, group: Any) -> Any:
        return self.rounded_sum(group) + 8
