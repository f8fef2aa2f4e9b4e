"""Which cores a model runs on, for benchmarks and other people's programs. tmac's own decide the same by themselves,
in kernels/runtime/placement.c."""

import warnings
from dataclasses import dataclass

from tmac_py.base.errors import KcfgError
from tmac_py.devices.base import Description, Device
from tmac_py.values.cpu import Cpu
from tmac_py.values.tuning import Tuning


@dataclass(frozen=True, slots=True)
class Placement:
    cpus: tuple[int, ...] = ()
    threads: int | None = None
    """None leaves the choice to the program."""


def is_tuned_for(tuning: Tuning, device: Description) -> bool:
    return tuning.covers(device.isa, device.cpu.core_types)


def preferred(cpu: Cpu, tuning: Tuning) -> Placement:
    """What the tuner chose if it ran on such cores, or else every core but the little ones."""
    if tuning.cpus is not None:
        if not tuning.threads or tuning.threads > len(tuning.cpus):
            raise KcfgError(
                f"cpus or threads in [tmac] of the kcfg {tuning.origin} is malformed",
                "Write them as in `cpus = 4-7` and `threads = 4`, with no more threads than cores",
            )
        tuned = {core.core_id for core in tuning.cores}
        tuned_cpus = [number for number in cpu.cpus if not tuned or cpu.core_id_of(number) in tuned]
        if set(tuning.cpus) <= set(tuned_cpus):
            return Placement(tuple(number for number in tuned_cpus if number in tuning.cpus), tuning.threads)
    big = tuple(number for cluster in cpu.clusters if not cluster.is_little for number in cluster.cpus)
    return Placement(big, len(big)) if 1 < len(big) < len(cpu.cpus) else Placement()


def place(device: Device, tuning: Tuning, threads: int | None) -> Placement:
    """Among the cores that the device grants, and never with more threads than those."""
    cpu, granted = device.description.cpu, device.granted_cpus
    wanted = preferred(cpu, tuning)
    first = [number for number in wanted.cpus if number in granted]
    if threads and threads > len(granted):
        warnings.warn(f"{threads} threads would have to share cores, so {len(granted)} run.", stacklevel=2)
    cpus = [*first, *(number for number in granted if number not in first)]
    cpus = cpus[: threads or (min(wanted.threads, len(first) or wanted.threads) if wanted.threads else None)]
    if wanted.cpus or (threads and len(cpu.clusters) > 1):
        return Placement(tuple(cpus), len(cpus))
    return Placement((), len(cpus) if threads or len(granted) < len(cpu.cpus) else None)
