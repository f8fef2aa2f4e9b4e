"""The products on stacked codes. The upper codes are never taken out of their bytes:

for row in the lower half, token:
    for block:
        both = sum(byte[row, col] * q[token, col] for col in block)
        lower = sum(byte[row, col] % 2**bits * q[token, col] for col in block)
        upper = (both - lower) / 2**bits                  # of row + 4

So two rows cost one mask and two dot products. The initial sums take `2**(bits - 1)` off each code:

y[token, row] = sum(scale * sum(step * block_sum) + (offset + scale / 2) * sum(x[token, group]) for each group)
"""

from tmac_py.codegen import ir
from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.ir import Expr
from tmac_py.codegen.loop_nest import CACHE_LINE, LoopNest, RowVectors
from tmac_py.codegen.planes import PlaneGeometry
from tmac_py.codegen.stacked.layout import RoundedLayout
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel

BYTES, INTS, FLOATS = "int8x16", "int32x4", "float32x4"


class StackedLoopNest(LoopNest):
    """What `sdot` and `smmla` share."""

    def __init__(self, isa: Isa, kernel: Kernel, prepared_tokens: int) -> None:
        self.geometry = PlaneGeometry.of(isa)
        super().__init__(isa, kernel, self.geometry.tile(kernel.format))
        self.layout = RoundedLayout(prepared_tokens, self.format.group_cols, self.groups, ir.let)
        self.block_bytes = BLOCK_COLS * self.geometry.tile_rows * self.format.bits // 8

    def four_stacks(self, block_start: Expr, index: int) -> list[Expr]:
        """Loads a block's first four stacks, or its second four."""
        bits = self.format.bits
        vectors = [self.weights.load(block_start + 16 * (index * bits + vector), BYTES) for vector in range(bits)]
        if bits == 4:
            return vectors
        # fourth = sum(vectors[i] >> 6 << 2 * i for i in range(3))
        fourth = vectors[2]
        for shift, vector in ((2, vectors[1]), (4, vectors[0])):
            fourth = ir.intrinsic(BYTES, "aarch64.neon.vsri", fourth, vector, shift)
        fourth = ir.view(ir.view(fourth, "uint8x16") >> ir.constant(2, "uint8x16"), BYTES)
        return [*(ir.let(vector & ir.constant(63, BYTES)) for vector in vectors), ir.let(fourth)]

    def by_half(self, stack: Expr) -> tuple[Expr, Expr]:
        """The operands for the lower and the upper half of the tile."""
        return ir.let(stack & ir.constant(2**self.format.bits - 1, BYTES)), stack

    @staticmethod
    def block_sums(lower: Expr, both: Expr) -> tuple[Expr, Expr]:
        """Each half's sum as floats. The sums start at `ir.ROUNDER`, so one subtraction converts each."""
        lower = ir.view(lower, FLOATS)
        return ir.let(lower - ir.constant(ir.ROUNDER, FLOATS)), ir.let(ir.view(both, FLOATS) - lower)

    def scales_and_centres(self, group_start: Expr) -> list[RowVectors]:
        if self.format.scale_format.per_group and self.tile.code_bytes > 2 * CACHE_LINE:
            self.prefetch(group_start + self.tile.code_bytes, self.tile.group_bytes - self.tile.code_bytes)
        return self.group_qparams(group_start, 2 ** (self.format.bits - 1))
