"""What a generated function of attention computes, and the schedules that a kcfg can choose for decoding."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import product, starmap
from typing import Self

from tmac_py.base.errors import MissingKernelError

BLOCK_POSITIONS = 32  # the most that one call takes
POSITION_MULTIPLE = 16
MAX_QUERIES = 4  # queries that share one read of a KV row; more would not fit AVX2's registers
ATTENTION_KEY = "attention"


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

    def band_multiple(self, lanes: int) -> int:
        """A band's rows are a multiple of this."""
        return lanes if self is CacheType.Q8_0 else 4


class Stage(StrEnum):
    PREPARE = "prepare"  # converts a query for SCORE
    SCORE = "score"  # queries times keys
    CAP = "cap"  # the logits' soft cap
    WEIGH = "weigh"  # the online softmax
    MIX = "mix"  # the weighted sum of the values
    WIDEN = "widen"  # from KV rows to float32


@dataclass(frozen=True, slots=True)
class AttentionKernel:
    stage: Stage
    cache: CacheType | None = None
    queries: int = 0
    sums: int = 0
    """For each query, the vectors of sums that are in registers together. 0 where there is no choice."""

    def __str__(self) -> str:
        return f"attention_{self.stage}" + (f"_{self.cache}_q{self.queries}_s{self.sums}" if self.cache else "")


@dataclass(frozen=True, slots=True, order=True)
class AttentionSchedule:
    """How attention runs in decoding. All schedules give bit-identical results."""

    sums: int
    """The vectors of sums in registers, which the queries share out."""
    band_kib: int
    """A band is this much of the KV cache. It is read head by head while the next is prefetched; both should fit L1."""

    @classmethod
    def all(cls) -> list[Self]:
        return list(starmap(cls, product((4, 8, 16), (8, 16, 32))))

    @classmethod
    def parse(cls, text: str) -> Self:
        known = {str(schedule): schedule for schedule in cls.all()}
        if text not in known:
            fix = f"Run `tmac tune` again, or use one of {', '.join(known)}"
            raise MissingKernelError(f"Missing kernel: attention has no schedule {text}", fix)
        return known[text]

    def __str__(self) -> str:
        return f"rows.s{self.sums}.b{self.band_kib}"

    def kernels(self, stage: Stage, cache: CacheType) -> list[AttentionKernel]:
        """The kernels for one query, for two, and so on."""
        most = 16 if stage is Stage.MIX else 4 if cache is CacheType.F16 else 0
        shares = {count: self.sums >> (count - 1).bit_length() for count in range(1, MAX_QUERIES + 1)}
        return [AttentionKernel(stage, cache, count, min(share, most)) for count, share in shares.items()]


class TileStage(StrEnum):
    SCORE = "score"
    WEIGH = "weigh"
    MIX = "mix"


@dataclass(frozen=True, slots=True)
class TileKernel:
    """Attention for a tile of a prompt's queries. A query's result does not depend on the tile's size."""

    stage: TileStage
    queries: int
    """The queries in a tile."""
    vectors: int
    """The vectors of queries that are summed in registers together."""

    def __str__(self) -> str:
        return f"attention_tile_{self.stage}_q{self.queries}_v{self.vectors}"
