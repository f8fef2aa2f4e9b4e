"""Which kernels a program or a library holds for one instruction set."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from tmac_py.codegen.defaults import defaults_by_designs, edge_schedule, layouts_of
from tmac_py.codegen.families import checked_kernel
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import ALL_FORMATS, Kernel, KernelFormat
from tmac_py.values.tuning import UNTUNED, Tuning
from tmac_py.values.variants import CodeLayout


@dataclass(frozen=True, slots=True)
class Default:
    """What some cores run where no kcfg has a schedule."""

    designs: tuple[str, ...]
    """Cores' ids without their variants. Empty for all other cores, which comes last."""
    kernels: tuple[Kernel, ...]
    """For each phase."""
    prefetch: int


@dataclass(frozen=True, slots=True)
class KernelSet:
    isa: Isa
    defaults: tuple[Default, ...]
    others: frozenset[Kernel] = frozenset()

    def edge_of(self, kernel: Kernel) -> Kernel:
        """It finishes the tiles that `kernel` leaves over, from the same prepared activations."""
        if kernel.schedule.rows == self.isa.tile_rows:
            return kernel
        if kernel.schedule.layout is CodeLayout.STACKED:
            return replace(kernel, schedule=replace(kernel.schedule, rows=self.isa.tile_rows, tokens=1))
        return checked_kernel(self.isa, kernel.format, edge_schedule(self.isa, kernel.table_bits), kernel.table_bits)

    @property
    def kernels(self) -> list[Kernel]:
        named = self.others.union(*(default.kernels for default in self.defaults))
        return sorted(named | set(map(self.edge_of, named)), key=str)

    def with_kernels(self, kernels: Iterable[Kernel]) -> Self:
        return replace(self, others=self.others.union(kernels))


def _defaults(isa: Isa, format: KernelFormat, table_bits: int) -> list[Default]:
    return [
        Default(designs, tuple(checked_kernel(isa, format, x, table_bits) for x in schedules), schedules[0].prefetch)
        for layout in layouts_of(isa, format, table_bits)
        for designs, schedules in defaults_by_designs(isa, format, layout, table_bits).items()
    ]


def tuned_kernels(isa: Isa, tuning: Tuning) -> set[Kernel]:
    """Checks that they exist. The tuner times 8-bit tables, so its schedules do not apply to others."""
    tuned = tuning.schedules_for(isa) if tuning.table_bits == 8 else []
    return {checked_kernel(isa, KernelFormat.of(x.spec), x.schedule) for x in tuned}


def kernels_for(isa: Isa, formats: Iterable[KernelFormat], tuning: Tuning = UNTUNED) -> KernelSet:
    """All that matrices of these formats need under this tuning, and no more."""
    wanted = sorted(set(formats))
    defaults = tuple(default for format in wanted for default in _defaults(isa, format, tuning.table_bits))
    return KernelSet(isa, defaults).with_kernels(x for x in tuned_kernels(isa, tuning) if x.format in wanted)


def kernels_for_any_model(isa: Isa, tuning: Tuning = UNTUNED) -> KernelSet:
    """Every format, with this tuning or with none."""
    untuned, tuned = (kernels_for(isa, ALL_FORMATS, x) for x in (UNTUNED, tuning))
    return KernelSet(isa, tuple(dict.fromkeys(untuned.defaults + tuned.defaults)), tuned.others)
