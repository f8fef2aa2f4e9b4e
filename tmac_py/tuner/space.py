"""The schedules that the tuner chooses from."""

from dataclasses import replace
from itertools import product

from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import TILES_IN_FLIGHT, TOKENS_PER_TILE, UNROLLS, KernelFormat, Schedule

PREFETCH_BYTES = (0, 256, 512, 1024, 2048, 4096, 8192, 16384)
_MAX_TILES_TIMES_TOKENS = 8  # each takes two accumulators; more than 16 spill on every target
_MAX_UNROLLED_WORK = 32  # chunks of one tile and token; longer bodies only cost compile time


def code_variants(isa: Isa, format: KernelFormat, phase: str, prefetch: int = 0) -> list[Schedule]:
    """One schedule for each kernel that is worth generating."""
    token_counts = (1,) if phase == "decode" else TOKENS_PER_TILE[1:]
    schedules = [
        Schedule(variant=variant, rows=tiles * isa.tile_rows, tokens=tokens, unroll=unroll, prefetch=prefetch)
        for variant, tiles, tokens, unroll in product(isa.variants, TILES_IN_FLIGHT, token_counts, UNROLLS)
        if tiles * tokens <= _MAX_TILES_TIMES_TOKENS
        and unroll <= format.block_cols // isa.chunk_cols
        and tiles * tokens * unroll <= _MAX_UNROLLED_WORK
    ]
    # In prefill each chunk of codes serves several tokens, so how it is loaded and split hardly matters.
    minor = ("select", "mask", "pipelined") if phase == "prefill" else ()
    return [schedule for schedule in schedules if schedule.exists_on(isa) and not any(map(schedule.has, minor))]


def prefetch_variants(schedules: list[Schedule]) -> list[Schedule]:
    return [replace(schedule, prefetch=distance) for schedule in schedules for distance in PREFETCH_BYTES]
