"""The table of kernel families, and the queries that go over all of them."""

from dataclasses import replace

from tmac_py.base.errors import InputError, MissingKernelError
from tmac_py.codegen.byte_dots.family import ByteFamily, BytePairFamily
from tmac_py.codegen.dots.family import DotFamily
from tmac_py.codegen.family import KernelFamily, WeightFormat
from tmac_py.codegen.stacked.family import StackedFamily, StackedPairFamily
from tmac_py.codegen.tables.family import TableFamily
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, checked_table_bits
from tmac_py.values.schedule import MAX_PREFETCH_BYTES, Schedule
from tmac_py.values.variants import CodeLayout, Family

FAMILIES: dict[Family, KernelFamily] = {
    Family.TABLES: TableFamily(),
    Family.DOTS: DotFamily(),
    Family.STACKED: StackedFamily(),
    Family.STACKED_PAIRS: StackedPairFamily(),
    Family.BYTES: ByteFamily(),
    Family.BYTE_PAIRS: BytePairFamily(),
}


def stored_format(isa: Isa, format: KernelFormat, layout: CodeLayout) -> WeightFormat:
    """How weights of this format are stored in this layout. All families that read the layout agree."""
    return next(FAMILIES[x] for x in Family if x.layout is layout).weight_format(isa, format)


def has_kernel(isa: Isa, format: KernelFormat, schedule: Schedule) -> bool:
    is_known = schedule.variant in isa.variants and schedule.prefetch <= MAX_PREFETCH_BYTES
    family = FAMILIES[schedule.family]
    return is_known and family.reads(format) and family.has(isa, format, schedule)


def checked_kernel(isa: Isa, format: KernelFormat, schedule: Schedule, table_bits: int = 8) -> Kernel:
    if checked_table_bits(table_bits) != 8 and not FAMILIES[schedule.family].has_16_bit_inputs:
        raise InputError(f"The schedule {schedule} has no tables", "Use it at 8 bits, or choose another")
    if not has_kernel(isa, format, schedule):
        raise MissingKernelError(
            f"Missing kernel: there is no {isa.name} schedule {schedule}",
            "Run `tmac tune` again, or run without this kcfg",
        )
    return Kernel(format, replace(schedule, prefetch=0), table_bits)


def search_space(isa: Isa, format: KernelFormat, phase: str, prefetch: int = 0) -> list[Schedule]:
    families = [family for family in FAMILIES.values() if family.reads(format)]
    schedules = [schedule for family in families for schedule in family.search_space(isa, format, phase)]
    return [replace(schedule, prefetch=prefetch) for schedule in schedules]
