"""The schedules and the sizes of the kernels that look up tables."""

from dataclasses import replace
from itertools import product

from tmac_py.codegen.default_table import default_remainder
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
from tmac_py.codegen.tables.layout import TableLayout, block_cols
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.schedule import Schedule
from tmac_py.values.variants import Splitting, Summing, TableVariant

UNROLLS = (1, 2, 4, 8)
_MAX_TILES_TIMES_TOKENS = 8  # each takes two accumulators; more than 16 spill on every target
_MAX_UNROLLED_WORK = 32  # tiles * tokens * unroll; longer bodies only cost compile time


def _matters_in(phase: str, variant: TableVariant) -> bool:
    """In prefill each chunk of codes serves several tokens, so how it is loaded and split hardly counts."""
    return phase == "decode" or (variant.splitting is Splitting.INSERT and not variant.is_pipelined)


def _suits(format: KernelFormat, schedule: Schedule) -> bool:
    """The product for per-row levels has fewer inner loops, and registers for fewer tokens."""
    variant = schedule.variant
    is_plain = isinstance(variant, TableVariant) and variant.summing is Summing.PAIRS and not variant.is_pipelined
    return not format.has_row_levels or (is_plain and schedule.tokens <= 4)


class TableFamily(KernelFamily):
    has_16_bit_inputs = True

    def reads(self, format: KernelFormat) -> bool:
        return fits_planes(format) or format.has_row_levels

    def takes_batch(self, schedule: Schedule) -> bool:
        return False

    def remainder_schedule(self, isa: Isa, kernel: Kernel) -> Schedule:
        if kernel.format.has_row_levels:
            return super().remainder_schedule(isa, kernel)
        return replace(default_remainder(isa, kernel.table_bits), prefetch=0)

    def has(self, isa: Isa, format: KernelFormat, schedule: Schedule) -> bool:
        tiles = schedule.rows / PlaneGeometry.of(isa).tile_rows
        is_tiled = tiles in TILES_IN_FLIGHT and schedule.tokens in TOKENS_PER_TILE and schedule.unroll in UNROLLS
        return is_tiled and _suits(format, schedule)

    def search_space(self, isa: Isa, format: KernelFormat, phase: str) -> list[Schedule]:
        variants = [x for x in isa.variants if isinstance(x, TableVariant) and _matters_in(phase, x)]
        token_counts, geometry = (1,) if phase == "decode" else TOKENS_PER_TILE[1:], PlaneGeometry.of(isa)
        schedules = [
            Schedule(variant=variant, rows=tiles * geometry.tile_rows, tokens=tokens, unroll=unroll, prefetch=0)
            for variant, tiles, tokens, unroll in product(variants, TILES_IN_FLIGHT, token_counts, UNROLLS)
            if tiles * tokens <= _MAX_TILES_TIMES_TOKENS
            and unroll <= block_cols(format.group_cols, format.own_levels) // geometry.chunk_cols
            and tiles * tokens * unroll <= _MAX_UNROLLED_WORK
        ]
        return [schedule for schedule in schedules if _suits(format, schedule)]

    def weight_format(self, isa: Isa, format: KernelFormat) -> WeightFormat:
        return PlaneGeometry.of(isa).weight_format(format)

    def input_format(self, isa: Isa, preparation: Preparation) -> InputFormat:
        token = Size.of(lambda groups: TableLayout(preparation, groups).end)
        return InputFormat(tokens=1, token_multiple=1, token=token, max_nmse=MAX_NMSE[preparation.table_bits])

    def min_tokens(self, schedule: Schedule) -> int:
        return schedule.tokens

    def emit_preparation(self, isa: Isa, preparation: Preparation) -> None:
        from tmac_py.codegen.tables.preparation import emit_tables

        emit_tables(isa, preparation)

    def emit_product(self, isa: Isa, kernel: Kernel) -> None:
        from tmac_py.codegen.tables.product import TableProduct
        from tmac_py.codegen.tables.row_levels import RowLevelProduct

        (RowLevelProduct if kernel.format.has_row_levels else TableProduct)(isa, kernel).emit()
