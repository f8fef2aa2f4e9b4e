"""Reads an instruction set's section of tuning/default-schedules.toml, with what it inherits from its bases."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from itertools import product, starmap
from typing import Any

from tmac_py.base.resources import TUNING, read_toml
from tmac_py.values.attention import AttentionKernel, AttentionSchedule, CacheType, Stage, TileKernel, TileStage
from tmac_py.values.in_place import InPlaceKernel
from tmac_py.values.isa import Isa
from tmac_py.values.schedule import Schedule

_NARROW_TILE = 16  # queries, for a short prompt


def default_settings(isa: Isa) -> Mapping[str, Any]:
    sections = read_toml(TUNING / "default-schedules.toml")
    return ChainMap(*(sections.get(own.name, {}) for own in isa.lineage))


def default_remainder(isa: Isa, table_bits: int = 8) -> Schedule:
    """The `tables` family's remainder kernel, of one tile and one token. With 16-bit tables it also decodes."""
    settings = default_settings(isa)
    name = settings["wide"][0] if table_bits == 16 else settings["remainder"]
    return Schedule.parse(f"{name}.p{settings['prefetch']}")


def default_attention(isa: Isa) -> AttentionSchedule:
    return AttentionSchedule.parse(default_settings(isa)["attention"])


def attention_kernels(schedules: Iterable[AttentionSchedule]) -> list[AttentionKernel]:
    """All that these schedules need. `tile_kernels` gives the kernels for prefill."""
    chosen = product(schedules, (Stage.SCORE, Stage.MIX), CacheType)
    return [
        *(kernel for schedule, stage, cache in chosen for kernel in schedule.kernels(stage, cache)),
        *starmap(AttentionKernel, product((Stage.PREPARE, Stage.WIDEN), CacheType)),
        AttentionKernel(Stage.CAP),
        AttentionKernel(Stage.WEIGH),
    ]


def tile_kernels(isa: Isa) -> dict[str, list[TileKernel]]:
    narrow = {"queries": _NARROW_TILE, "vectors": 4 * _NARROW_TILE // isa.at_full_width.vector_bytes}
    sizes = {"wide_tiles": default_settings(isa)["attention_tiles"], "narrow_tiles": narrow}
    return {name: [TileKernel(stage, **size) for stage in TileStage] for name, size in sizes.items()}


def in_place_kernel(isa: Isa) -> InPlaceKernel:
    return InPlaceKernel(**default_settings(isa)["in_place"])
