"""Which cores a model runs on, and with how many threads."""

from dataclasses import dataclass

from tmac_py.base.errors import KcfgError
from tmac_py.devices.base import Description
from tmac_py.values.tuning import Tuning


@dataclass(frozen=True, slots=True)
class Placement:
    cpus: tuple[int, ...] = ()
    threads: int | None = None
    """None leaves the choice to the program."""


def is_tuned_for(tuning: Tuning, device: Description) -> bool:
    return tuning.covers(device.isa, device.cpu.core_types)


def place(device: Description, tuning: Tuning, threads: int | None) -> Placement:
    """What the tuner chose if it ran on such a device, or else every core but the little ones."""
    if threads:
        fastest = tuple(device.cpu.cpus[:threads])
        return Placement(fastest if len(device.cpu.clusters) > 1 else (), threads)
    if tuning.cpus is not None and is_tuned_for(tuning, device):
        if not tuning.threads or tuning.threads > len(tuning.cpus):
            raise KcfgError(
                f"cpus or threads in [tmac] of the kcfg {tuning.origin} is malformed",
                "Write them as in `cpus = 4-7` and `threads = 4`, with no more threads than cores",
            )
        if set(tuning.cpus) <= set(device.cpu.cpus):
            return Placement(tuning.cpus, tuning.threads)
    big = tuple(cpu for cluster in device.cpu.clusters if not cluster.is_little for cpu in cluster.cpus)
    return Placement(big, len(big)) if 1 < len(big) < len(device.cpu.cpus) else Placement()
