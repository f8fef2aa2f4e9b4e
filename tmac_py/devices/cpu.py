"""Core clusters and safe features, from /proc/cpuinfo and sysfs. kernels/runtime/cores.c derives the same ids."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

from tmac_py.errors import TmacError
from tmac_py.resources import TUNING, read_toml

SYSFS = "/sys/devices/system/cpu"
_NOT_IN_V8_0 = frozenset({"fphp", "asimdhp", "asimddp", "asimdrdm", "i8mm"})
_LITTLE_RANKS = range(1, 20)
_UNKNOWN_RANK = 60  # a core that is too new to be listed is more likely big than little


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
    """What every core has."""

    @property
    def core_types(self) -> dict[str, list[Cluster]]:
        ids = dict.fromkeys(cluster.core_id for cluster in self.clusters)
        return {core_id: [cluster for cluster in self.clusters if cluster.core_id == core_id] for core_id in ids}

    @property
    def cpus(self) -> list[int]:
        return [cpu for cluster in self.clusters for cpu in cluster.cpus]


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


def _fields_by_cpu(cpuinfo: str) -> dict[int, dict[str, str]]:
    cores: dict[int, dict[str, str]] = {}
    current: dict[str, str] = {}
    for line in cpuinfo.splitlines():
        key, _, value = (part.strip() for part in line.partition(":"))
        if key == "processor" and value.isdecimal():
            current = cores.setdefault(int(value), {})
        elif key:
            current.setdefault(key, value)
    # Old kernels list the cores first, and then one description for all of them.
    return {cpu: current | fields for cpu, fields in cores.items()}


def _identify(fields: Mapping[str, str]) -> tuple[str, str, int, frozenset[str]]:
    """The id, name, rank and features of one core."""
    features = frozenset(fields.get("Features", fields.get("flags", "")).split())
    try:
        implementer, part, variant = (int(fields[f"CPU {key}"], 16) for key in ("implementer", "part", "variant"))
    except (KeyError, ValueError):
        core_id = f"{fields.get('vendor_id')}-{fields.get('cpu family')}-{fields.get('model')}"
        return core_id if "vendor_id" in fields else "unknown", fields.get("model name", "unknown"), 0, features
    design = f"{implementer:02x}-{part:03x}"
    known = read_toml(TUNING / "cores.toml").get(design, {"name": f"unknown core {design}", "rank": _UNKNOWN_RANK})
    return (
        f"{design}-{variant:x}",
        known["name"],
        known["rank"],
        features - _NOT_IN_V8_0 if known.get("v8_0") else features,
    )


def parse_cpu(cpuinfo: str, sysfs: Mapping[str, str]) -> Cpu:
    """`sysfs` maps full paths to contents, and may lack any of them."""
    cores = {cpu: _identify(fields) for cpu, fields in _fields_by_cpu(cpuinfo).items()}
    if not cores:
        raise TmacError("The device's /proc/cpuinfo lists no cores", "Use a device that runs Linux or Android")

    def number(cpu: int, name: str) -> int:
        text = sysfs.get(f"{SYSFS}/cpu{cpu}/{name}", "").strip()
        return int(text) if text.isdecimal() else 0

    members: dict[tuple[str, int], list[int]] = {}
    for cpu, (core_id, *_) in sorted(cores.items()):
        # x86 cores report turbo limits that differ from core to core, which would split one cluster into many.
        max_khz = number(cpu, "cpufreq/cpuinfo_max_freq") if "asimd" in cores[cpu][3] else 0
        members.setdefault((core_id, max_khz), []).append(cpu)
    clusters = [
        Cluster(core_id, cores[cpus[0]][1], tuple(cpus), khz, cores[cpus[0]][2] in _LITTLE_RANKS)
        for (core_id, khz), cpus in members.items()
    ]
    has_capacity = all(number(cpu, "cpu_capacity") for cpu in cores)

    def speed(cluster: Cluster) -> tuple[int, ...]:
        first = cluster.cpus[0]  # by convention the last numbers go to the fastest cores, which settles ties
        return number(first, "cpu_capacity") * has_capacity, cores[first][2], cluster.max_khz, first

    features = frozenset.intersection(*(core[3] for core in cores.values()))
    return Cpu(tuple(sorted(clusters, key=speed, reverse=True)), features)
