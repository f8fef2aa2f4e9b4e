"""What a generated function of attention computes."""

from dataclasses import dataclass
from enum import StrEnum

BLOCK_POSITIONS = 32  # that one call takes at most
POSITION_MULTIPLE = 8
MAX_HEADS = 4  # that share one reading of a row; more would not fit AVX2's registers


class CacheType(StrEnum):
    """In the order of C's `tmac_cache_type`."""

    F16 = "f16"
    Q8_0 = "q8_0"

    @property
    def block_cols(self) -> int:
        """A head's size is a multiple of this."""
        return 32 if self is CacheType.Q8_0 else 16

    @property
    def block_bytes(self) -> int:
        return 34 if self is CacheType.Q8_0 else 32


class Stage(StrEnum):
    SCORE = "score"
    CAP = "cap"
    WEIGH = "weigh"
    MIX = "mix"
    WIDEN = "widen"


@dataclass(frozen=True, slots=True)
class AttentionKernel:
    stage: Stage
    cache: CacheType | None = None
    """For the stages that read the cache, as the next two are."""
    heads: int = 0
    positions: int = 0
    """In one turn of the inner loop."""

    def __str__(self) -> str:
        return f"attention_{self.stage}" + (f"_{self.cache}_h{self.heads}_u{self.positions}" if self.cache else "")


class TileStage(StrEnum):
    SCORE = "score"
    WEIGH = "weigh"
    MIX = "mix"


@dataclass(frozen=True, slots=True)
class TileKernel:
    """For a prompt."""

    stage: TileStage
    queries: int
    """In a tile."""
    vectors: int
    """Of queries, that are summed in registers together."""

    def __str__(self) -> str:
        return f"attention_tile_{self.stage}_q{self.queries}_v{self.vectors}"
