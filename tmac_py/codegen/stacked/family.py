"""The schedules and the sizes of the kernels on stacked codes."""

from itertools import product

from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.family import (
    MAX_NMSE,
    TILES_IN_FLIGHT,
    TOKENS_PER_TILE,
    InputFormat,
    KernelFamily,
    Size,
    WeightFormat,
)
from tmac_py.codegen.planes import PlaneGeometry, fits_planes
from tmac_py.codegen.stacked.layout import TOKENS_IN_REGISTERS, RoundedLayout
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.schedule import Schedule
from tmac_py.values.variants import Family


class StackedFamily(KernelFamily):
    _family, _prepared_tokens = Family.STACKED, 1

    def _tilings(self) -> list[tuple[int, int]]:
        """The numbers of tiles and of tokens that may be in flight together."""
        tilings = product(TILES_IN_FLIGHT, TOKENS_PER_TILE)
        return [(tiles, tokens) for tiles, tokens in tilings if tiles * tokens <= TOKENS_IN_REGISTERS]

    def reads(self, format: KernelFormat) -> bool:
        return fits_planes(format) and format.bits >= 3 and format.group_cols >= BLOCK_COLS

    def takes_batch(self, schedule: Schedule) -> bool:
        return self._prepared_tokens > 1

    def has(self, isa: Isa, format: KernelFormat, schedule: Schedule) -> bool:
        tiles = schedule.rows / PlaneGeometry.of(isa).tile_rows
        return (tiles, schedule.tokens) in self._tilings() and schedule.unroll == 1

    def search_space(self, isa: Isa, format: KernelFormat, phase: str) -> list[Schedule]:
        tile_rows = PlaneGeometry.of(isa).tile_rows
        return [
            Schedule(variant=variant, rows=tiles * tile_rows, tokens=tokens, unroll=1, prefetch=0)
            for variant, (tiles, tokens) in product(isa.variants, self._tilings())
            if variant.family is self._family and (tokens == 1) == (phase == "decode")
        ]

    def weight_format(self, isa: Isa, format: KernelFormat) -> WeightFormat:
        """The codes take the same room as in planes."""
        return PlaneGeometry.of(isa).weight_format(format)

    def input_format(self, isa: Isa, preparation: Preparation) -> InputFormat:
        tokens = self._prepared_tokens
        token = Size.of(lambda groups: RoundedLayout(tokens, preparation.group_cols, groups).end // tokens)
        multiple = TOKENS_IN_REGISTERS if tokens > 1 else 1
        return InputFormat(tokens=tokens, token_multiple=multiple, token=token, max_nmse=MAX_NMSE[8])

    def min_tokens(self, schedule: Schedule) -> int:
        return schedule.tokens

    def emit_preparation(self, isa: Isa, preparation: Preparation) -> None:
        from tmac_py.codegen.stacked.preparation import emit_rounding

        emit_rounding(self._prepared_tokens, preparation.group_cols, preparation.value_bits)

    def emit_product(self, isa: Isa, kernel: Kernel) -> None:
        from tmac_py.codegen.stacked.sdot import SdotProduct

        SdotProduct(isa, kernel).emit()


class StackedPairFamily(StackedFamily):
    """For `smmla`, which takes two tokens in one vector. No other kernel reads such pairs, so it takes any batch."""

    _family, _prepared_tokens = Family.STACKED_PAIRS, 2

    def _tilings(self) -> list[tuple[int, int]]:
        return [(1, TOKENS_IN_REGISTERS), (1, max(TOKENS_PER_TILE))]

    def min_tokens(self, schedule: Schedule) -> int:
        return 3  # two are no faster than one after the other

    def emit_product(self, isa: Isa, kernel: Kernel) -> None:
        from tmac_py.codegen.stacked.smmla import SmmlaProduct

        SmmlaProduct(isa, kernel).emit()
