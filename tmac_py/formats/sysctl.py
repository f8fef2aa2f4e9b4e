"""The cores of a Mac, from what `sysctl` prints."""

from collections.abc import Mapping

from tmac_py.base.errors import Fault
from tmac_py.values.cpu import Cluster, Cpu

_FEATURES = {
    "asimdhp": "FEAT_FP16",
    "asimdfhm": "FEAT_FHM",
    "asimddp": "FEAT_DotProd",
    "i8mm": "FEAT_I8MM",
    "sme2": "FEAT_SME2",
}
"""By /proc/cpuinfo's words."""


def parse_sysctl(text: str) -> dict[str, str]:
    return {key: value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}


def parse_apple_cpu(values: Mapping[str, str]) -> Cpu:
    """The runtime cannot tell which core a thread is on, so all share the id "unknown" and one set of schedules."""
    if values.get("hw.optional.arm64") != "1" or "hw.nperflevels" not in values:
        raise Fault(
            "cpu-features",
            "On macOS the kernels need Apple silicon, and a Python that is built for it",
            "Use an arm64 Python, and not one under Rosetta; on an Intel Mac, use Linux",
        )
    clusters, end = [], int(values["hw.ncpu"])
    for level in range(int(values["hw.nperflevels"])):  # the fastest comes first, and has the last numbers
        count, kind = int(values[f"hw.perflevel{level}.logicalcpu"]), values.get(f"hw.perflevel{level}.name", "")
        name = f"{values.get('machdep.cpu.brand_string', 'Apple')} {kind}".strip()
        clusters.append(Cluster("unknown", name, tuple(range(end - count, end)), 0, kind == "Efficiency"))
        end -= count
    features = {word for word, name in _FEATURES.items() if values.get(f"hw.optional.arm.{name}") == "1"}
    return Cpu(tuple(clusters), frozenset({"asimd", *features}))
