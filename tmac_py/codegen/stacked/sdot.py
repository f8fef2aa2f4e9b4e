"""Stacked codes times a few tokens, by `sdot`. All sums stay in registers."""

from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Register
from tmac_py.codegen.planes import HALVES
from tmac_py.codegen.stacked.loop_nest import BYTES, FLOATS, INTS, StackedLoopNest
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel

_Place = tuple[int, int, int]  # token, tile, half


class SdotProduct(StackedLoopNest):
    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        super().__init__(isa, kernel, prepared_tokens=1)
        self.tokens = range(self.schedule.tokens)
        self.places: list[_Place] = list(product(self.tokens, self.tiles, HALVES))

    def begin_pass(self) -> None:
        self.totals = {place: Register(ir.constant(0, FLOATS)) for place in self.places}

    def _load(self, token: int, offset: ir.Index, dtype: str) -> Expr:
        return self.inputs.load(token * self.token_stride + offset, dtype)

    def _add_block(self, start: Expr, group: Expr, block: Expr, totals: dict[_Place, Register]) -> None:
        """`sdot`: sums[row] += sum(byte[row, col] * q[col] for col in range(4))"""
        layout = self.layout
        sums = {
            (token, tile, half): self._load(token, layout.initial_sum(group, block, half), INTS)
            for token, tile, half in self.places
        }
        for index in (0, 1):
            self.prefetch(start, self.block_bytes, index, 2)
            stacks = [self.four_stacks(start + tile * self.tile_stride, index) for tile in self.tiles]
            words = [self._load(token, layout.rounded(group, block) + 16 * index, INTS) for token in self.tokens]
            for stack, tile in product(range(4), self.tiles):
                codes = self.by_half(stacks[tile][stack])
                for token, half in product(self.tokens, HALVES):
                    operands = (
                        sums[token, tile, half],
                        codes[half],
                        ir.view(ir.shuffle([words[token]], [stack] * 4), BYTES),
                    )
                    sums[token, tile, half] = ir.let(ir.intrinsic(INTS, "aarch64.neon.sdot", *operands))
        for token, tile in product(self.tokens, self.tiles):
            for half, found in enumerate(self.block_sums(*(sums[token, tile, half] for half in HALVES))):
                total = totals[token, tile, half]
                total.set(ir.fma(found, self.token_float(token, layout.step(group, block, half)), total.get()))

    def add_group(self, start: Expr, group: Expr) -> None:
        group_totals = self.totals  # where nothing scales a group
        if self.format.scale_format.per_group:  # adding to -0.0 changes nothing, so LLVM drops that
            group_totals = {place: Register(ir.constant(-0.0, FLOATS)) for place in self.places}
        with ir.repeat(self.rolled(self.layout.blocks)) as block:
            self._add_block(ir.let(start + block * self.block_bytes), group, block, group_totals)
        qparams = self.scales_and_centres(start)
        for (token, tile, half), total in self.totals.items() if qparams else ():
            total.set(ir.fma(group_totals[token, tile, half].get(), qparams[0][tile, half], total.get()))
            for centres in qparams[1:]:
                total.set(ir.fma(centres[tile, half], self.token_float(token, self.layout.sum(group)), total.get()))

    def end_pass(self, tail: Expr, first_row: Expr) -> None:
        row_scales, *stored_centres = self.row_scales_and_centres(tail)
        for (token, tile, half), total in self.totals.items():
            y = total.get() * row_scales[tile, half]
            for centres in stored_centres:
                y = ir.fma(centres[tile, half], self.token_float(token, self.layout.whole_sum), y)
            index = token * self.y_stride + first_row + tile * self.row_stride + half * self.geometry.lanes
            self.y.store(index * 4, y * self.token_float(token, self.layout.token_scale))
