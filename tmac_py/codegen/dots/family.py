"""The schedules and the sizes of the kernels that multiply unpacked codes. They serve prefill only."""

from dataclasses import replace
from itertools import product

from tmac_py.codegen.dots.layout import BLOCK_COLS, PairLayout
from tmac_py.codegen.family import MAX_NMSE, TOKENS_PER_TILE, InputFormat, KernelFamily, Size, WeightFormat
from tmac_py.codegen.planes import PlaneGeometry, fits_planes
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.schedule import Schedule
from tmac_py.values.variants import DotVariant

_TOKEN_COUNTS = TOKENS_PER_TILE[1:]  # tokens come in pairs
_MIN_TOKENS = 4  # fewer do not repay the unpacking


class DotFamily(KernelFamily):
    def reads(self, format: KernelFormat) -> bool:
        return fits_planes(format) and format.group_cols >= BLOCK_COLS

    def takes_batch(self, schedule: Schedule) -> bool:
        return True

    def has(self, isa: Isa, format: KernelFormat, schedule: Schedule) -> bool:
        return replace(schedule, prefetch=0) in self.search_space(isa, format, "prefill")

    def search_space(self, isa: Isa, format: KernelFormat, phase: str) -> list[Schedule]:
        return [
            Schedule(variant=variant, rows=PlaneGeometry.of(isa).tile_rows, tokens=tokens, unroll=1, prefetch=0)
            for variant, tokens in product(isa.variants, _TOKEN_COUNTS)
            if isinstance(variant, DotVariant) and phase == "prefill"
        ]

    def weight_format(self, isa: Isa, format: KernelFormat) -> WeightFormat:
        """The same as the `tables` family's, so that one copy of the weights serves both phases."""
        return PlaneGeometry.of(isa).weight_format(format)

    def input_format(self, isa: Isa, preparation: Preparation) -> InputFormat:
        token = Size.of(lambda groups: PairLayout(isa, preparation.group_cols, groups).end // 2)
        # Each type of core may read the same batch in tiles of another size.
        return InputFormat(tokens=2, token_multiple=max(_TOKEN_COUNTS), token=token, max_nmse=MAX_NMSE[8])

    def min_tokens(self, schedule: Schedule) -> int:
        return _MIN_TOKENS

    def emit_preparation(self, isa: Isa, preparation: Preparation) -> None:
        from tmac_py.codegen.dots.preparation import emit_rounding

        emit_rounding(isa, preparation.group_cols)

    def emit_product(self, isa: Isa, kernel: Kernel) -> None:
        from tmac_py.codegen.dots.product import DotProduct

        DotProduct(isa, kernel).emit()
