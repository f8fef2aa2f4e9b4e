"""Where and how hard a benchmark runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tmac_py.base.errors import InputError
from tmac_py.bench.results import Row
from tmac_py.bindings.c_api import MAX_THREADS
from tmac_py.devices.base import Device
from tmac_py.devices.select import open_device
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.llama_run.core_placement import place
from tmac_py.values.cpu import format_cpus
from tmac_py.values.schedule import Schedule
from tmac_py.values.tuning import UNTUNED, Tuning

_MIN_COLD_BYTES = 256 << 20  # phones do not report their system-level cache
MAX_SECONDS = 3 * 3600


@dataclass(frozen=True, slots=True, kw_only=True)
class BenchSettings:
    device: Device
    cpus: Sequence[int]
    """One thread runs on each."""
    tuning: Tuning = UNTUNED
    rounds: int | None = None
    """None leaves it to each kind of benchmark."""
    schedule: Schedule | None = None
    """Replaces each core's own schedule, when the kernels are timed alone."""
    depth: int = 0
    """The tokens of context with which a whole model starts."""

    @property
    def is_emulated(self) -> bool:
        return self.device.description.is_emulated

    def cold_bytes(self, tokens: int) -> int:
        """The bytes of weights that one sample cycles through. With many tokens, cache misses matter less."""
        if self.is_emulated:
            return 1 << 16
        return max(_MIN_COLD_BYTES, 8 * self.device.description.cache_bytes) // max(1, tokens // 4)

    def annotated(self, rows: Sequence[Row]) -> list[Row]:
        """Adds the cores and the device's throttling state to rows that have just been measured."""
        vitals = self.device.vitals()
        return [replace(row, cpus=format_cpus(self.cpus), vitals=vitals) for row in rows]

    def round_count(self, usual: int) -> int:
        return self.rounds or (1 if self.is_emulated else usual)


def bench_settings(
    device: str, kcfg: Kcfg | None, table_bits: int | None, threads: int | None, rounds: int | None
) -> BenchSettings:
    """On the fastest `threads` cores, or else on those that `tmac run` would use."""
    target, tuning = open_device(device), tuning_of(kcfg, table_bits)
    cpus = target.description.cpu.cpus
    if threads and threads > len(cpus):
        raise InputError(f"{target.name} has {len(cpus)} cores, and each thread needs its own", "Lower --threads")
    placement = place(target, tuning, threads)
    chosen = placement.cpus or target.granted_cpus[: placement.threads or MAX_THREADS]
    return BenchSettings(device=target, cpus=chosen, tuning=tuning, rounds=rounds)
