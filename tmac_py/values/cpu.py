"""A device's cores, in clusters."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True, slots=True)
class Cluster:
    core_id: str
    """The kind of core. Clusters that differ only in clock speed share it, and so share schedules."""
    name: str
    cpus: tuple[int, ...]
    max_khz: int
    """0 if the device does not say."""
    is_little: bool


@dataclass(frozen=True, slots=True)
class Cpu:
    clusters: tuple[Cluster, ...]
    """Fastest first."""
    features: frozenset[str]
    """The words of /proc/cpuinfo that every core lists."""

    @property
    def core_types(self) -> dict[str, list[Cluster]]:
        ids = dict.fromkeys(cluster.core_id for cluster in self.clusters)
        return {core_id: [cluster for cluster in self.clusters if cluster.core_id == core_id] for core_id in ids}

    @property
    def cpus(self) -> list[int]:
        return [cpu for cluster in self.clusters for cpu in cluster.cpus]

    def core_id_of(self, cpu: int) -> str:
        return next(cluster.core_id for cluster in self.clusters if cpu in cluster.cpus)


def format_cpus(cpus: Iterable[int]) -> str:
    """As in "0-3,7"."""
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def parse_cpus(text: str) -> list[int] | None:
    ranges = [re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part, re.ASCII) for part in text.split(",")]
    cpus = [cpu for found in ranges if found for cpu in range(int(found[1]), int(found[2] or found[1]) + 1)]
    return cpus if cpus and all(ranges) else None


def id_of_midr(midr: int) -> str:
    return f"{midr >> 24 & 0xFF:02x}-{midr >> 4 & 0xFFF:03x}-{midr >> 20 & 0xF:x}"
