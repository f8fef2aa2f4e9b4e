import json

import pytest

from tests.support import shared, tmac
from tests.support.machine import BIG_LITTLE
from tmac_py.formats.cpuinfo import SYSFS, parse_cpu
from tmac_py.values.cpu import format_cpus, parse_cpus
from tmac_py.values.isa import best_isa

# The clusters, fastest first, and which of the features that matter are safe on every core.
REAL_DEVICES = {
    "pixel-8-tensor-g3": ("8 Cortex-X3; 4-7 Cortex-A715; 0-3 Cortex-A510", "asimddp asimdhp i8mm sve2"),
    "galaxy-s9-exynos-9810": ("4-7 Exynos M3; 0-3 Cortex-A55", ""),
    "snapdragon-865": ("4-7 Cortex-A77; 0-3 Kryo 4xx/5xx Silver", "asimddp asimdhp"),
    "snapdragon-8-gen-2": ("7 Cortex-X3; 3-4 Cortex-A715; 5-6 Cortex-A710; 0-2 Cortex-A510", "asimddp asimdhp i8mm"),
    "snapdragon-8-gen-3": ("7 Cortex-X4; 2-6 Cortex-A720; 0-1 Cortex-A520", "asimddp asimdhp i8mm"),
    "snapdragon-8-elite": ("6-7 Oryon; 0-5 Oryon", "asimddp asimdhp i8mm"),
    "rk3588": ("4-7 Cortex-A76; 0-3 Cortex-A55", "asimddp asimdhp"),
    "rk3399": ("4-5 Cortex-A72; 0-3 Cortex-A53", ""),
}


def listed(clusters):
    return "; ".join(f"{format_cpus(cluster.cpus)} {cluster.name}" for cluster in clusters)


@pytest.mark.parametrize("name", REAL_DEVICES)
def test_real_descriptions_through_adb(adb, machines, name):
    folder = shared(f"field/devices/{name}")
    rows = (folder / "sysfs.tsv").read_text().splitlines() if (folder / "sysfs.tsv").exists() else []
    sysfs = dict(row.split("\t") for row in rows)
    adb.attach(machines(cpuinfo=(folder / "cpuinfo.txt").read_text(), sysfs=sysfs))
    (found,) = json.loads(tmac("devices", "--device", "android", "--json").stdout)
    clusters, features = REAL_DEVICES[name]
    assert "; ".join(f"{format_cpus(x['cpus'])} {x['name']}" for x in found["clusters"]) == clusters
    assert {"asimddp", "asimdhp", "i8mm", "sve2"} & set(found["features"]) == set(features.split())
    assert found["isa"].startswith("neon-") == ("asimddp" in features)
    assert all(cluster["max_khz"] for cluster in found["clusters"]) == bool(sysfs)


def test_an_unknown_core_works_and_counts_as_big():
    cpu = parse_cpu(BIG_LITTLE.replace("0xd0b", "0xfff"), {})
    assert listed(cpu.clusters) == "2-3 unknown core 41-fff; 0-1 Cortex-A55"
    assert best_isa("aarch64", cpu.features).name == "neon-dotprod"


def test_only_what_every_core_has_is_safe():
    assert best_isa("aarch64", parse_cpu(BIG_LITTLE.replace(" asimddp", "", 1), {}).features).name == "neon"
    assert "asimdhp" not in parse_cpu(BIG_LITTLE.replace("0xd05", "0xd03"), {}).features


def test_a_prime_core_is_its_own_cluster_of_the_same_type():
    sysfs = {f"{SYSFS}/cpu{cpu}/cpufreq/cpuinfo_max_freq": str(khz) for cpu, khz in enumerate([18, 18, 28, 24])}
    cpu = parse_cpu(BIG_LITTLE, sysfs)
    assert listed(cpu.clusters) == "2 Cortex-A76; 3 Cortex-A76; 0-1 Cortex-A55" and len(cpu.core_types) == 2


def test_capacity_outranks_the_table():
    sysfs = {f"{SYSFS}/cpu{cpu}/cpu_capacity": str(value) for cpu, value in enumerate([1024, 1024, 400, 400])}
    assert parse_cpu(BIG_LITTLE, sysfs).cpus == [0, 1, 2, 3]


def test_lists_of_cores():
    assert parse_cpus(format_cpus([7, 0, 1, 2, 4])) == [0, 1, 2, 4, 7]
    assert [parse_cpus(text) for text in ("", "0xf0", "4-", "3-1", "1,,2")] == [None] * 5
