"""tmac's own sections of a kcfg: [tmac] for the device, and [tmac.core.ID] with schedules for each core type."""

import re
from collections.abc import Iterator

from tmac_py.codegen.defaults import default_kernels, wide_kernels
from tmac_py.codegen.isa import ISAS, Isa
from tmac_py.codegen.schedule import ALL_FORMATS, Kernel, KernelFormat, Schedule
from tmac_py.errors import InputError
from tmac_py.intn.kcfg import Kcfg
from tmac_py.specs import WeightSpec

CORE_PREFIX = "tmac.core."
_SCHEDULE_KEY = re.compile(r"(decode|prefill)\.m(\d{1,9})_k(\d{1,9})_b(\d)_g(\d{1,9})_z([01])", re.ASCII)


def core_sections(kcfg: Kcfg | None) -> dict[str, dict[str, str]]:
    """By core type id."""
    sections = kcfg.sections if kcfg else {}
    return {name.removeprefix(CORE_PREFIX): keys for name, keys in sections.items() if name.startswith(CORE_PREFIX)}


def schedules(kcfg: Kcfg, core_id: str) -> Iterator[tuple[str, WeightSpec, Schedule]]:
    """The phase, the shape and the schedule of each entry."""
    section = core_sections(kcfg)[core_id]
    where = f"[{CORE_PREFIX}{core_id}] of the kcfg {kcfg.origin}"
    if section.get("isa") not in ISAS:
        raise InputError(f"Missing kernel: isa in {where} is not one of {', '.join(ISAS)}", "Run `tmac tune` again")
    for key, value in section.items():
        if not key.startswith(("decode", "prefill")):
            continue
        if not (match := _SCHEDULE_KEY.fullmatch(key)):
            raise InputError(f"{key} in {where} does not name a phase and a shape", "Run `tmac tune` again")
        rows, cols, bits, group_size, zeros = map(int, match.groups()[1:])
        spec = WeightSpec(rows=rows, cols=cols, bits=bits, group_size=group_size, zeros=bool(zeros))
        yield match[1], spec, Schedule.parse(value)


def tuned_kernels(kcfg: Kcfg | None, isa: Isa) -> set[Kernel]:
    """What a build for this instruction set must hold to honour the kcfg."""
    if kcfg and kcfg.table_bits == 16:
        return {kernel for format in ALL_FORMATS for kernel in wide_kernels(isa, format)}
    return {
        Kernel.checked(isa, KernelFormat.of(spec), schedule)
        for core_id, section in core_sections(kcfg).items()
        if kcfg
        for _, spec, schedule in schedules(kcfg, core_id)
        if section["isa"] == isa.name
    }


def kernels_for(kcfg: Kcfg | None, isa: Isa, formats: set[KernelFormat]) -> set[Kernel]:
    """All that matrices of these formats need."""
    chosen = {kernel for kernel in tuned_kernels(kcfg, isa) if kernel.format in formats}
    return chosen.union(*(default_kernels(isa, format) for format in formats))
