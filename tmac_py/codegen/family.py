"""The interface of a family of kernels, which the tuner, the compiler and the runtime's registry use."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.schedule import Schedule

TOKENS_PER_TILE = (1, 2, 4, 8)
TILES_IN_FLIGHT = (1, 2, 4)
BATCH_TOKENS = 64  # at least C's TMAC_BATCH_TOKENS, as the registry asserts
FINE_STEPS = 254  # the second byte of a 16-bit input counts 254ths of a step, so half a step either way fits an int8
MAX_NMSE = {8: 2e-4, 16: 1e-6}  # by the inputs' bits; a 16-bit kernel that ignores its second bytes must fail


@dataclass(frozen=True, slots=True)
class Size:
    """The bytes of something that grows with the groups in a row."""

    fixed: int
    per_group: int

    @classmethod
    def of(cls, bytes_for: Callable[[int], int]) -> Self:
        """`bytes_for` gives the size for a number of groups. It is asked for two, as groups may come in pairs."""
        return cls(bytes_for(0), (bytes_for(2) - bytes_for(0)) // 2)


@dataclass(frozen=True, slots=True, kw_only=True)
class WeightFormat:
    """C's `tmac_weight_format`, without the fields that come from the KernelFormat and the layout."""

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
    """C's `tmac_preparation`, without its function."""

    tokens: int
    token_multiple: int
    token: Size
    max_nmse: float


class KernelFamily(ABC):
    """Only the two `emit` methods need TVM, and they import it when they are called."""

    has_16_bit_inputs = False

    @abstractmethod
    def reads(self, format: KernelFormat) -> bool:
        """Whether this family can multiply weights of this format."""

    @abstractmethod
    def has(self, isa: Isa, format: KernelFormat, schedule: Schedule) -> bool:
        """Whether it can generate this schedule. The caller has checked `reads`, and that `isa` has the variant."""

    @abstractmethod
    def takes_batch(self, schedule: Schedule) -> bool:
        """Whether one call of the product takes any number of tokens, and not just the schedule's."""

    def remainder_schedule(self, isa: Isa, kernel: Kernel) -> Schedule:
        """The kernel for the tiles that a kernel of several tiles leaves over. Both read the same activations."""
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
        """The smallest batch for this schedule. Smaller ones go to another kernel."""

    @abstractmethod
    def emit_preparation(self, isa: Isa, preparation: Preparation) -> None: ...

    @abstractmethod
    def emit_product(self, isa: Isa, kernel: Kernel) -> None: ...
