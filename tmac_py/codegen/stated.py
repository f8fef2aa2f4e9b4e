"""What tuning/default-schedules.toml states for an instruction set, with all that it inherits."""

from collections import ChainMap
from collections.abc import Mapping
from itertools import product
from typing import Any

from tmac_py.base.resources import TUNING, read_toml
from tmac_py.values.attention import MAX_HEADS, AttentionKernel, CacheType, Stage, TileKernel, TileStage
from tmac_py.values.in_place import InPlaceKernel
from tmac_py.values.isa import Isa
from tmac_py.values.schedule import Schedule


def stated(isa: Isa) -> Mapping[str, Any]:
    sections = read_toml(TUNING / "default-schedules.toml")
    return ChainMap(*(sections.get(own.name, {}) for own in isa.lineage))


def edge_schedule(isa: Isa, table_bits: int = 8) -> Schedule:
    """Of tables: one tile and one token. With 16 bits, that is how they decode."""
    own = stated(isa)
    return Schedule.parse(f"{own['wide'][0] if table_bits == 16 else own['edge']}.p{own['prefetch']}")


def attention_kernels(isa: Isa) -> list[AttentionKernel]:
    positions = stated(isa)["attention"]
    of_rows = product((Stage.SCORE, Stage.MIX), CacheType, range(1, MAX_HEADS + 1))
    return [
        *(AttentionKernel(stage, cache, heads, positions[stage][heads - 1]) for stage, cache, heads in of_rows),
        *(AttentionKernel(Stage.WIDEN, cache) for cache in CacheType),
        AttentionKernel(Stage.CAP),
        AttentionKernel(Stage.WEIGH),
    ]


def tile_kernels(isa: Isa) -> list[TileKernel]:
    return [TileKernel(stage, **stated(isa)["attention_tiles"]) for stage in TileStage]


def in_place_kernel(isa: Isa) -> InPlaceKernel:
    return InPlaceKernel(**stated(isa)["in_place"])
