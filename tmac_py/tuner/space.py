"""The schedules that the tuner chooses from."""

from dataclasses import replace
from itertools import product

from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import TILES_IN_FLIGHT, TOKENS_PER_TILE, UNROLLS, KernelFormat, Schedule, default_schedule

PREFETCH_BYTES = (0, 256, 512, 1024, 2048, 4096, 8192, 16384)
_MAX_TILES_TIMES_TOKENS = 8  # each takes two accumulators; more than 16 spill on every target
_MAX_UNROLLED_WORK = 32  # chunks of one tile and token; longer bodies only cost compile time


def code_variants(isa: Isa, format: KernelFormat, phase: str) -> list[Schedule]:
    """One schedule for each kernel that can be generated, at the default prefetch distance. The default is first."""
    default, chunks = default_schedule(isa, phase), format.block_cols // isa.chunk_cols
    token_counts = (1,) if phase == "decode" else TOKENS_PER_TILE[1:]
    schedules = [
        replace(default, variant=variant, rows=tiles * isa.tile_rows, tokens=tokens, unroll=unroll)
        for variant, tiles, tokens, unroll in product(isa.variants, TILES_IN_FLIGHT, token_counts, UNROLLS)
        if tiles * tokens <= _MAX_TILES_TIMES_TOKENS
        and unroll <= chunks
        and tiles * tokens * unroll <= _MAX_UNROLLED_WORK
    ]
    return list(dict.fromkeys([default, *schedules]))


def prefetch_variants(schedules: list[Schedule]) -> list[Schedule]:
    return [replace(schedule, prefetch=distance) for schedule in schedules for distance in PREFETCH_BYTES]
