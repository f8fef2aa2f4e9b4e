"""Which kernels a program or a library holds for one instruction set."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Self

from tmac_py.codegen.default_table import attention_kernels, default_attention, in_place_kernel, tile_kernels
from tmac_py.codegen.defaults import defaults_by_designs, layouts_of
from tmac_py.codegen.families import FAMILIES, checked_kernel
from tmac_py.codegen.panels.microkernel_choice import checked_microkernel, default_microkernels, least_tokens
from tmac_py.codegen.symbols import Generated
from tmac_py.values.attention import AttentionSchedule
from tmac_py.values.float_kernels import Activation, Recurrence
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import ALL_FORMATS, GRID_FORMATS, Kernel, KernelFormat
from tmac_py.values.panels import Fold, KBlocking, Microkernel, PanelProduct, Rounding
from tmac_py.values.tuning import UNTUNED, Tuning
from tmac_py.values.variants import CodeLayout


@dataclass(frozen=True, slots=True)
class Default:
    """What some cores run where no kcfg has a schedule."""

    designs: tuple[str, ...]
    """Cores' ids without their variants. Empty for all other cores, which comes last."""
    kernels: tuple[Kernel, ...]
    """For each of C's roles: decode, prefill, a few tokens and a pair."""
    prefetch: int


@dataclass(frozen=True)
class KernelSet:
    isa: Isa
    defaults: tuple[Default, ...]
    others: frozenset[Kernel] = frozenset()
    other_microkernels: frozenset[Microkernel] = frozenset()
    other_attention: frozenset[AttentionSchedule] = frozenset()
    grids: frozenset[KernelFormat] = frozenset()
    serves_ggml: bool = False
    """If set, it also has the kernels that only llama.cpp calls: attention, the F16 GEMV and those for floats."""

    def remainder_of(self, kernel: Kernel) -> Kernel:
        """The remainder kernel, which finishes the tiles that `kernel` leaves over."""
        family = FAMILIES[kernel.schedule.family]
        if kernel.schedule.rows == family.weight_format(self.isa, kernel.format).tile_rows:
            return kernel
        return replace(kernel, schedule=family.remainder_schedule(self.isa, kernel))

    @functools.cached_property
    def kernels(self) -> list[Kernel]:
        named = self.others.union(*(default.kernels for default in self.defaults))
        return sorted(named | set(map(self.remainder_of, named)), key=str)

    @functools.cached_property
    def layouts(self) -> list[tuple[KernelFormat, CodeLayout]]:
        """The formats and layouts that weights may be in. The runtime takes the first that can hold a tensor."""

        def rank(own: tuple[KernelFormat, CodeLayout]) -> tuple[int, bool, CodeLayout]:
            return ALL_FORMATS.index(own[0]), own[1] is not layouts_of(self.isa, own[0])[0], own[1]

        held = sorted({(kernel.format, kernel.schedule.layout) for kernel in self.kernels}, key=rank)
        return held + [(format, CodeLayout.BYTES) for format in sorted(self.grids)]

    @property
    def microkernels(self) -> list[Microkernel]:
        return sorted(self.other_microkernels.union(default_microkernels(self.isa).values()), key=lambda x: x.name)

    @functools.cached_property
    def folds(self) -> list[Fold]:
        """Panels round the weights, so 16-bit tables have no folds. Nor has a format that never goes to panels, unless
        the set names a microkernel, as the tuner's does."""
        rounded = {(x.format, x.schedule.layout) for x in self.kernels if x.table_bits == 8}
        layouts = [own for own in self.layouts if own in rounded or own[0] in self.grids]
        layouts = [own for own in layouts if self.other_microkernels or least_tokens(self.isa, *own)]
        return list(
            dict.fromkeys(Fold.for_instruction(*own, x.instruction) for own in layouts for x in self.microkernels)
        )

    @property
    def attention(self) -> list[AttentionSchedule]:
        """The schedules of attention, the default first."""
        return list(dict.fromkeys([default_attention(self.isa), *sorted(self.other_attention)]))

    @property
    def k_blockings(self) -> list[KBlocking]:
        return sorted({KBlocking.of(fold.format) for fold in self.folds})

    @functools.cached_property
    def functions(self) -> list[Generated]:
        """Every function that is generated for this set."""
        found: list[Generated] = [what for kernel in self.kernels for what in (kernel.preparation, kernel)]
        found += self.folds
        for kernel, k_blocking in product(self.microkernels, self.k_blockings):
            found += [PanelProduct(kernel, k_blocking), Rounding(kernel.instruction, k_blocking)]
        if self.serves_ggml:
            found += [*attention_kernels(self.attention), *chain(*tile_kernels(self.isa).values())]
            found += [in_place_kernel(self.isa), *Activation, *Recurrence]
        return list(dict.fromkeys(found))

    def covers(self, other: Self) -> bool:
        """Whether a program with this set can do all that one with `other` can."""
        parts = ("defaults", "kernels", "microkernels", "attention", "functions")
        return all(set(getattr(other, part)) <= set(getattr(self, part)) for part in parts)

    def with_kernels(self, kernels: Iterable[Kernel]) -> Self:
        """Also adds the defaults of the kernels' layouts, for the cores and the phase that are left untuned."""
        others = self.others.union(kernels)
        held = sorted({(kernel.format, kernel.table_bits, kernel.schedule.layout) for kernel in others})
        more = (default for own in held for default in _defaults(self.isa, *own))
        return replace(self, defaults=tuple(dict.fromkeys([*self.defaults, *more])), others=others)

    def with_microkernels(self, microkernels: Iterable[Microkernel]) -> Self:
        return replace(self, other_microkernels=self.other_microkernels.union(microkernels))

    def with_attention(self, schedules: Iterable[AttentionSchedule]) -> Self:
        return replace(self, other_attention=self.other_attention.union(schedules), serves_ggml=True)

    def for_ggml(self) -> Self:
        return replace(self, grids=frozenset(GRID_FORMATS), serves_ggml=True)


def _defaults(isa: Isa, format: KernelFormat, table_bits: int, layout: CodeLayout) -> list[Default]:
    return [
        Default(designs, tuple(checked_kernel(isa, format, x, table_bits) for x in schedules), schedules[0].prefetch)
        for designs, schedules in defaults_by_designs(isa, format, layout, table_bits).items()
    ]


def _linked_layouts(isa: Isa, format: KernelFormat, table_bits: int) -> list[CodeLayout]:
    """The bytes layout holds nearly every format. To keep builds short, it is linked only as a default or if tuned."""
    usual, *others = layouts_of(isa, format, table_bits)
    return [usual, *(layout for layout in others if layout is not CodeLayout.BYTES)]


def tuned_kernels(isa: Isa, tuning: Tuning) -> set[Kernel]:
    """Raises if a kernel does not exist. The tuner times 8-bit tables, so its schedules do not apply at 16 bits."""
    tuned = tuning.schedules_for(isa) if tuning.table_bits == 8 else []
    return {checked_kernel(isa, KernelFormat.of(x.spec), x.schedule) for x in tuned}


def tuned_microkernels(isa: Isa, tuning: Tuning) -> set[Microkernel]:
    return {checked_microkernel(isa, x) for x in tuning.panels_for(isa) if isinstance(x, Microkernel)}


def kernels_for(isa: Isa, formats: Iterable[KernelFormat], tuning: Tuning = UNTUNED) -> KernelSet:
    """All that matrices of these formats need under this tuning, and no more."""
    given, bits = frozenset(formats), tuning.table_bits
    wanted = sorted(given.difference(GRID_FORMATS))
    held = [(format, bits, layout) for format in wanted for layout in _linked_layouts(isa, format, bits)]
    defaults = tuple(default for own in held for default in _defaults(isa, *own))
    usual = KernelSet(
        isa, defaults, other_attention=frozenset(tuning.attention_for(isa)), grids=given.difference(wanted)
    )
    usual = usual.with_microkernels(tuned_microkernels(isa, tuning))
    return usual.with_kernels(x for x in tuned_kernels(isa, tuning) if x.format in wanted)


def kernels_for_any_model(isa: Isa, tuning: Tuning = UNTUNED) -> KernelSet:
    """Every format, with this tuning or with none."""
    untuned, tuned = (kernels_for(isa, ALL_FORMATS + GRID_FORMATS, x) for x in (UNTUNED, tuning))
    return replace(tuned, defaults=tuple(dict.fromkeys(untuned.defaults + tuned.defaults)))


@functools.cache
def untuned_kernels(isa: Isa) -> KernelSet:
    """All that any model needs without tuned schedules, on tables of 8 or of 16 bits. A release wheel has these."""
    return kernels_for_any_model(isa, UNTUNED.with_table_bits(16)).for_ggml()
