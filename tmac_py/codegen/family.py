"""What a family of kernels answers for. The tuner, the compiler and the runtime's registry all ask it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.schedule import Schedule

TOKENS_PER_TILE = (1, 2, 4, 8)


@dataclass(frozen=True, slots=True)
class Size:
    """The bytes of something that grows with the groups in a row."""

    fixed: int
    per_group: int

    @classmethod
    def of(cls, bytes_for: Callable[[int], int]) -> Self:
        return cls(bytes_for(0), bytes_for(1) - bytes_for(0))


@dataclass(frozen=True, slots=True, kw_only=True)
class WeightFormat:
    """C's `tmac_weight_format`, less what a KernelFormat and a family's layout say."""

    tile_rows: int
    lookup_quads: int
    code_bytes: int
    tile: Size
    overread_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class InputFormat:
    """C's `tmac_preparation`, less its function."""

    tokens: int
    token_multiple: int
    token: Size
    max_nmse: float


class KernelFamily(ABC):
    """Only the two `emit` methods need TVM, and they import it when they are called."""

    takes_batch: bool
    """Whether one call of a product takes any number of tokens, and not just its schedule's."""

    @abstractmethod
    def has(self, isa: Isa, schedule: Schedule) -> bool:
        """For a schedule whose variant is one of this family's on this instruction set."""

    def reads(self, format: KernelFormat) -> bool:
        return True

    @abstractmethod
    def search_space(self, isa: Isa, format: KernelFormat, phase: str) -> list[Schedule]:
        """One schedule for each kernel that is worth generating and timing."""

    @abstractmethod
    def weight_format(self, isa: Isa, format: KernelFormat) -> WeightFormat: ...

    @abstractmethod
    def input_format(self, isa: Isa, preparation: Preparation) -> InputFormat: ...

    @abstractmethod
    def min_tokens(self, schedule: Schedule) -> int:
        """Fewer go to the decode kernel."""

    @abstractmethod
    def emit_preparation(self, isa: Isa, preparation: Preparation) -> None: ...

    @abstractmethod
    def emit_product(self, isa: Isa, kernel: Kernel) -> None: ...
