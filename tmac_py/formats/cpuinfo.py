"""Core clusters and safe features, from /proc/cpuinfo and sysfs. kernels/runtime/cores.c reads the same ids."""

import re
from collections.abc import Mapping

from tmac_py.base.errors import TmacError
from tmac_py.base.resources import TUNING, read_toml
from tmac_py.values.cpu import Cluster, Cpu

SYSFS = "/sys/devices/system/cpu"
_NOT_IN_V8_0 = frozenset({"fphp", "asimdhp", "asimddp", "asimdrdm", "i8mm"})
LITTLE_RANKS = range(1, 20)
UNKNOWN_RANK = 60  # a core that is too new to be listed is more likely big than little


def _fields_by_cpu(cpuinfo: str) -> dict[int, dict[str, str]]:
    cores: dict[int, dict[str, str]] = {}
    current: dict[str, str] = {}
    for line in re.split("[\r\n]", cpuinfo):
        key, _, value = (part.strip() for part in line.partition(":"))
        if key == "processor" and re.fullmatch("[0-9]{1,9}", value):
            current = cores.setdefault(int(value), {})
        elif key:
            current.setdefault(key, value)
    # Old kernels list the cores first, and then one description for all of them.
    return {cpu: current | fields for cpu, fields in cores.items()}


def _identify(fields: Mapping[str, str]) -> tuple[str, str, int, frozenset[str]]:
    """The id, name, rank and features of one core."""
    features = frozenset(fields.get("Features", fields.get("flags", "")).split())
    numbers = [fields.get(f"CPU {key}", "") for key in ("implementer", "part", "variant")]
    if not all(re.fullmatch("(0x)?[0-9a-fA-F]{1,8}", number) for number in numbers):
        parts = [fields[key] for key in ("vendor_id", "cpu family", "model") if key in fields]
        return "-".join(parts) if len(parts) == 3 else "unknown", fields.get("model name", "unknown"), 0, features
    implementer, part, variant = (int(number, 16) for number in numbers)
    design = f"{implementer:02x}-{part:03x}"
    known = read_toml(TUNING / "cores.toml").get(design, {"name": f"unknown core {design}", "rank": UNKNOWN_RANK})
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
        Cluster(core_id, cores[cpus[0]][1], tuple(cpus), khz, cores[cpus[0]][2] in LITTLE_RANKS)
        for (core_id, khz), cpus in members.items()
    ]
    has_capacity = all(number(cpu, "cpu_capacity") for cpu in cores)

    def speed(cluster: Cluster) -> tuple[int, ...]:
        first = cluster.cpus[0]  # by convention the last numbers go to the fastest cores, which settles ties
        return number(first, "cpu_capacity") * has_capacity, cores[first][2], cluster.max_khz, first

    features = frozenset.intersection(*(core[3] for core in cores.values()))
    return Cpu(tuple(sorted(clusters, key=speed, reverse=True)), features)
