"""What a family of kernels answers for. The tuner, the compiler and the runtime's registry all ask it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.schedule import Schedule

TOKENS_PER_TILE = (1, 2, 4, 8)
TILES_IN_FLIGHT = (1, 2, 4)
BATCH_TOKENS = 64  # TMAC_BATCH_TOKENS, which the registry holds it to
FINE_STEPS = 254  # to a step, in the second byte of a 16-bit input: half a step either way then fits an int8
MAX_NMSE = {8: 2e-4, 16: 1e-6}  # by the bits of the inputs; the second is under what the first bytes alone would give


@dataclass(frozen=True, slots=True)
class Size:
    """The bytes of something that grows with the groups in a row."""

    fixed: int
    per_group: int

    @classmethod
    def of(cls, bytes_for: Callable[[int], int]) -> Self:
        """Groups may come in pairs."""
        return cls(bytes_for(0), (bytes_for(2) - bytes_for(0)) // 2)


@dataclass(frozen=True, slots=True, kw_only=True)
class WeightFormat:
    """C's `tmac_weight_format`, less what a KernelFormat and a family's layout say."""

    tile_rows: int
    lanes: int
    code_bytes: int
    group_bytes: int
    header_bytes: int
    tile: Size
    overread_bytes: int = 0
    level_bytes: int = 0
    lookup_quads: int = 0
    paired_planes: int = 0
    pack_codes: int = 0
    code_flip: int = 0
    fields: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class InputFormat:
    """C's `tmac_preparation`, less its function."""

    tokens: int
    token_multiple: int
    token: Size
    max_nmse: float


class KernelFamily(ABC):
    """Only the two `emit` methods need TVM, and they import it when they are called."""

    has_16_bit_inputs = False

    @abstractmethod
    def reads(self, format: KernelFormat) -> bool: ...

    @abstractmethod
    def has(self, isa: Isa, format: KernelFormat, schedule: Schedule) -> bool:
        """For a format that it reads, and a schedule whose variant is one of this family's on this instruction set."""

    @abstractmethod
    def takes_batch(self, schedule: Schedule) -> bool:
        """Whether one call of the product takes any number of tokens, and not just the schedule's."""

    def edge(self, isa: Isa, kernel: Kernel) -> Schedule:
        """Finishes the tiles that a kernel of several leaves over, from the same prepared activations."""
        return replace(kernel.schedule, rows=self.weight_format(isa, kernel.format).tile_rows, tokens=1)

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
