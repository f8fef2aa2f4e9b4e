"""The runtime places tmac's own programs, and Python places the benchmarks and other people's. They must agree."""

from pathlib import Path

import pytest

from tests.support import shared
from tests.support.machine import BIG_LITTLE
from tests.support.snapdragons import CHIPS
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler import objects, toolchain
from tmac_py.devices.base import Command
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.devices.select import open_device
from tmac_py.formats.cpuinfo import SYSFS
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.llama_run.core_placement import preferred
from tmac_py.values.isa import NEON

COMPOSED = {
    "a prime core": {"sysfs": {f"{SYSFS}/cpu{n}/cpufreq/cpuinfo_max_freq": x for n, x in enumerate([18, 18, 24, 28])}},
    "capacities": {"sysfs": {f"{SYSFS}/cpu{n}/cpu_capacity": x for n, x in enumerate([1024, 1024, 400, 400])}},
    "one big core": {"cpuinfo": BIG_LITTLE.replace("0xd0b", "0xd05", 1)},
    "an unknown core": {"cpuinfo": BIG_LITTLE.replace("0xd0b", "0xfff")},
    "8 Gen 1": {"cpuinfo": CHIPS["8-gen-1"].options()["cpuinfo"]},
}
REAL = ["pixel-8-tensor-g3", "galaxy-s9-exynos-9810", "snapdragon-8-gen-2", "snapdragon-8-elite", "rk3399"]
KCFGS = [
    {},
    {"tmac": {"cpus": "1,3", "threads": "1"}},
    {"tmac": {"cpus": "2-40", "threads": "2"}},
    {
        "tmac": {"cpus": "0-1", "threads": "2"},
        "tmac.core.41-d44-1": {"isa": "neon", "decode.m64_k128_b2_g64_z1": "direct.r8.t1.u1.p0"},
    },
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("placement")
    inputs = [
        *objects.INCLUDES,
        Path(__file__).with_name("placement.c"),
        *objects.runtime_objects(NEON, for_program=True),
    ]
    inputs += objects.kernel_objects([kernels_for(NEON, [])], folder)
    return toolchain.link(toolchain.static_target(NEON), inputs, folder / "placement")


def options_of(name):
    if name in COMPOSED:
        return COMPOSED[name]
    folder = shared(f"field/devices/{name}")
    rows = (folder / "sysfs.tsv").read_text().splitlines() if (folder / "sysfs.tsv").exists() else []
    return {"cpuinfo": (folder / "cpuinfo.txt").read_text(), "sysfs": dict(row.split("\t") for row in rows)}


@pytest.mark.parametrize("name", [*COMPOSED, *REAL])
def test_both_choose_the_same_cores_in_the_same_order(adb, machines, program, name):
    adb.attach(machines(**options_of(name)))
    device = open_device("android")
    cpu, arguments = device.description.cpu, device.push([program])
    for sections in KCFGS:
        tuning = tuning_of(Kcfg(sections))
        with holding_tuning(device, tuning) as environment:
            threads, chosen, *cpus = map(int, device.run(Command(arguments, 60, environment)).text.split())
        wish = preferred(cpu, tuning)
        assert (tuple(cpus[:chosen]), threads or None) == (wish.cpus, wish.threads), sections
        assert cpus[chosen:] == [number for number in cpu.cpus if number not in wish.cpus]
