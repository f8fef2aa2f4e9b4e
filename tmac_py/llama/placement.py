"""Which cores a model runs on, and with how many threads."""

from dataclasses import dataclass

from tmac_py.devices.base import Description
from tmac_py.devices.cpu import parse_cpus
from tmac_py.errors import InputError
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.tuned import core_sections


@dataclass(frozen=True, slots=True)
class Placement:
    cpus: tuple[int, ...] = ()
    threads: int | None = None
    """None leaves the choice to llama.cpp."""


def is_tuned_for(kcfg: Kcfg | None, device: Description) -> bool:
    sections = core_sections(kcfg)
    return all(sections.get(core_id, {}).get("isa") == device.isa.name for core_id in device.cpu.core_types)


def place(device: Description, kcfg: Kcfg | None, threads: int | None) -> Placement:
    """What the tuner chose if it ran on such a device, or else every core but the little ones."""
    if threads:
        fastest = tuple(device.cpu.cpus[:threads])
        return Placement(fastest if len(device.cpu.clusters) > 1 else (), threads)
    chosen = kcfg.sections.get("tmac", {}) if kcfg else {}
    if kcfg and "cpus" in chosen and is_tuned_for(kcfg, device):
        cpus, count = parse_cpus(chosen["cpus"]), chosen.get("threads", "")
        if not cpus or not (count.isdecimal() and 0 < int(count) <= len(cpus)):
            raise InputError(
                f"cpus or threads in [tmac] of the kcfg {kcfg.origin} is malformed",
                "Write them as in `cpus = 4-7` and `threads = 4`, with no more threads than cores",
            )
        if set(cpus) <= set(device.cpu.cpus):
            return Placement(tuple(cpus), int(count))
    big = tuple(cpu for cluster in device.cpu.clusters if not cluster.is_little for cpu in cluster.cpus)
    return Placement(big, len(big)) if 1 < len(big) < len(device.cpu.cpus) else Placement()
