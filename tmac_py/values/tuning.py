"""What to run on one device: the cores, and each core type's schedules. A kcfg is the file that stores it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from tmac_py.values.attention import AttentionSchedule
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import checked_table_bits
from tmac_py.values.panels import Panels
from tmac_py.values.schedule import Schedule
from tmac_py.values.specs import WeightSpec

OWNER_KEY, OURS, GGML = "kernels", "tmac", "ggml"
Owners = tuple[tuple[str, str], ...]
"""Whether tmac or ggml runs stock tensors, by kcfg key: "kernels" for all, or with ".TYPE" or ".SHAPE" after it."""


@dataclass(frozen=True, slots=True)
class TunedSchedule:
    phase: str
    spec: WeightSpec
    schedule: Schedule


@dataclass(frozen=True, slots=True, kw_only=True)
class CoreTuning:
    core_id: str
    isa: Isa
    schedules: tuple[TunedSchedule, ...] = ()
    panels: Panels | None = None
    """None, here and for `attention`, keeps the defaults."""
    attention: AttentionSchedule | None = None
    owners: Owners = ()
    is_measured: bool = False
    notes: tuple[tuple[str, str], ...] = ()
    """Remarks for people, by their keys in the kcfg. Nothing depends on them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tuning:
    """`Tuning()` leaves everything to the defaults."""

    cores: tuple[CoreTuning, ...] = ()
    cpus: tuple[int, ...] | None = None
    """The cores to run on. Empty if the file has a list that cannot be read, which matters only on its own device."""
    threads: int | None = None
    table_bits: int = 8
    owners: Owners = ()
    notes: tuple[tuple[str, str], ...] = ()
    origin: str = field(default="", compare=False)
    """The file, for messages."""

    def with_table_bits(self, bits: int | None) -> Self:
        return self if bits is None else replace(self, table_bits=checked_table_bits(bits))

    def schedules_for(self, isa: Isa) -> list[TunedSchedule]:
        return [tuned for core in self.cores if isa.inherits_from(core.isa) for tuned in core.schedules]

    def panels_for(self, isa: Isa) -> list[Panels]:
        return [core.panels for core in self.cores if core.panels and isa.inherits_from(core.isa)]

    def attention_for(self, isa: Isa) -> list[AttentionSchedule]:
        return [core.attention for core in self.cores if core.attention and isa.inherits_from(core.isa)]

    def covers(self, isa: Isa, core_ids: Iterable[str]) -> bool:
        return set(core_ids) <= {core.core_id for core in self.cores if isa.inherits_from(core.isa)}


UNTUNED = Tuning()
ALL_ON_GGML = Tuning(owners=((OWNER_KEY, GGML),))
