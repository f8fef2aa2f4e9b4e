"""What a plug-in or a library holds: every instruction set of an architecture, and the schedules of some kcfgs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tmac_py.base.digests import digest
from tmac_py.base.errors import InputError
from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.compiler import objects
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of, tuning_sections
from tmac_py.values.tuning import UNTUNED, CoreTuning, Tuning


def _merged_core(earlier: CoreTuning | None, later: CoreTuning) -> CoreTuning:
    kept = [earlier, later] if earlier and earlier.isa == later.isa else [later]
    schedules = {(x.phase, x.spec): x for core in kept for x in core.schedules}
    owners = {key: owner for core in kept for key, owner in core.owners}
    return replace(later, schedules=tuple(schedules.values()), owners=tuple(owners.items()), notes=())


def merged_tuning(kcfgs: Sequence[Kcfg], arch: str) -> Tuning:
    """Where two tune one shape on one core, the later wins. `cpus` is dropped, as the host has the threads."""
    tunings = [tuning_of(kcfg) for kcfg in kcfgs] or [UNTUNED]
    first = tunings[0]
    cores: dict[str, CoreTuning] = {}
    for tuning in tunings:
        if (tuning.table_bits, dict(tuning.owners)) != (first.table_bits, dict(first.owners)):
            cause = (
                f"{first.origin} and {tuning.origin} differ in `table_bits` or `kernels`, which hold for every device"
            )
            raise InputError(cause, "Make their [tmac] sections agree")
        if other := next((core for core in tuning.cores if core.isa.arch != arch), None):
            raise InputError(f"{tuning.origin} is for {other.isa.arch}, and this is for {arch}", "Give another kcfg")
        for core in tuning.cores:
            cores[core.core_id] = _merged_core(cores.get(core.core_id), core)
    return Tuning(cores=tuple(cores.values()), table_bits=first.table_bits, owners=first.owners)


@dataclass(frozen=True, slots=True)
class Contents:
    sets: Sequence[KernelSet]
    tuning: Tuning

    @property
    def _kcfg_text(self) -> str:
        return Kcfg(tuning_sections(self.tuning)).text() if self.tuning != UNTUNED else ""

    @property
    def digest(self) -> str:
        return digest(objects.linked_digest(*self.sets), self._kcfg_text, objects.ggml_digest())

    def generated_objects(self, scratch: Path) -> list[Path]:
        return objects.kernel_objects(self.sets, scratch, self._kcfg_text)
