"""The schedules and the sizes of the kernels on stacked codes."""

from itertools import product

from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.family import TOKENS_PER_TILE, InputFormat, KernelFamily, Size, WeightFormat
from tmac_py.codegen.planes import PlaneLayout
from tmac_py.codegen.stacked.layout import TOKENS_IN_REGISTERS, RoundedLayout
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.schedule import Schedule
from tmac_py.values.variants import Family

_TILES_IN_FLIGHT = (1, 2, 4)


class StackedFamily(KernelFamily):
    takes_batch = False
    _family, _prepared_tokens = Family.STACKED, 1

    def _tilings(self) -> list[tuple[int, int]]:
        """Tiles and tokens."""
        tilings = product(_TILES_IN_FLIGHT, TOKENS_PER_TILE)
        return [(tiles, tokens) for tiles, tokens in tilings if tiles * tokens <= TOKENS_IN_REGISTERS]

    def has(self, isa: Isa, schedule: Schedule) -> bool:
        return (schedule.rows / isa.tile_rows, schedule.tokens) in self._tilings() and schedule.unroll == 1

    def reads(self, format: KernelFormat) -> bool:
        return format.bits >= 3 and format.group_cols >= BLOCK_COLS

    def search_space(self, isa: Isa, format: KernelFormat, phase: str) -> list[Schedule]:
        return [
            Schedule(variant=variant, rows=tiles * isa.tile_rows, tokens=tokens, unroll=1, prefetch=0)
            for variant, (tiles, tokens) in product(isa.variants, self._tilings())
            if variant.family is self._family and (tokens == 1) == (phase == "decode")
        ]

    def weight_format(self, isa: Isa, format: KernelFormat) -> WeightFormat:
        """The codes take the same room as in planes."""
        return PlaneLayout(isa, format).weight_format

    def input_format(self, isa: Isa, preparation: Preparation) -> InputFormat:
        tokens = self._prepared_tokens
        token = Size.of(lambda groups: RoundedLayout(tokens, preparation.group_cols, groups).end // tokens)
        multiple = TOKENS_IN_REGISTERS if self.takes_batch else 1
        return InputFormat(tokens=tokens, token_multiple=multiple, token=token, max_nmse=2e-4)

    def min_tokens(self, schedule: Schedule) -> int:
        return schedule.tokens

    def emit_preparation(self, isa: Isa, preparation: Preparation) -> None:
        from tmac_py.codegen.stacked.preparation import emit_rounding

        emit_rounding(self._prepared_tokens, preparation.group_cols, preparation.code_bits)

    def emit_product(self, isa: Isa, kernel: Kernel) -> None:
        from tmac_py.codegen.stacked.sdot import SdotProduct

        SdotProduct(isa, kernel).emit()


class StackedPairFamily(StackedFamily):
    """For `smmla`, which wants two tokens in one vector. No other kernel reads those, so it takes the whole batch."""

    takes_batch = True
    _family, _prepared_tokens = Family.STACKED_PAIRS, 2

    def _tilings(self) -> list[tuple[int, int]]:
        return [(1, TOKENS_IN_REGISTERS), (1, max(TOKENS_PER_TILE))]

    def min_tokens(self, schedule: Schedule) -> int:
        return 3  # two are no faster than one after the other

    def emit_product(self, isa: Isa, kernel: Kernel) -> None:
        from tmac_py.codegen.stacked.smmla import SmmlaProduct

        SmmlaProduct(isa, kernel).emit()
