"""Phones that park their big cores, each in the way of its own kernel."""

import json
from itertools import product

import pytest

from tests.support import shared, tmac
from tests.support.snapdragons import CHIPS
from tmac_py.formats.cpuinfo import parse_cpu
from tmac_py.formats.kcfg import Kcfg
from tmac_py.research import read_trials
from tmac_py.values.cpu import parse_cpus
from tmac_py.values.schedule import PHASES


def results(*command):
    done = tmac(*command, "--device", "android", "--json")
    return json.loads(done.stdout), done.stderr


def timed(folder):
    trials = read_trials(folder / "kcfg.trials.jsonl").records()
    screened = {(x["core"], x["phase"]) for x in trials if x["status"] == "ok" and x["step"] == "screen"}
    assert ("all", "panels") in screened
    return screened - {("all", "panels")}


def tune_bench_validate(model, folder):
    kcfg = folder / "kcfg.ini"
    (tuned,), tune_log = results("tune", model, "--budget", 3000, "-o", kcfg)
    (row,), bench_log = results("bench", model, "--kcfg", kcfg, "-t", 1, "--baseline", "q4_0")
    report, _ = results("validate", model, "--kcfg", kcfg, "-n", 4, "-o", folder)
    assert report["passed"]
    assert parse_cpus(Kcfg.read(kcfg).sections["tmac"]["cpus"]) == tuned["cpus"]
    return tuned, row, report, (tune_log, bench_log)


@pytest.mark.parametrize(
    ("name", "alone", "of_four"), [("865", None, 3), ("8-gen-1", None, 2), ("8-gen-2", None, 3), ("8-gen-3", 1, 1)]
)
def test_the_stand_in_is_as_unkind_as_the_phone(adb, machines, name, alone, of_four):
    adb.attach(machines(**CHIPS[name].options()))
    counts = [adb.adb("shell", f"taskset {mask} nproc").stdout for mask in ("80", "f0")]
    assert [int(count) if count else None for count in counts] == [alone, of_four]


@pytest.mark.parametrize("name", ["865", "8-gen-2", "8-gen-3"])
def test_the_stand_in_has_the_cores_of_a_real_phone(name):
    cpu = parse_cpu(shared(f"field/devices/snapdragon-{name}/cpuinfo.txt").read_text(), {})
    assert [cpu.core_id_of(number) for number in range(8)] == CHIPS[name].cores


@pytest.mark.parametrize("name", CHIPS)
def test_every_core_is_woken(adb, machines, square, tmp_path, name):
    chip = CHIPS[name]
    phone = adb.attach(machines(**chip.options()))
    tuned, row, report, logs = tune_bench_validate(square, tmp_path)
    assert timed(tmp_path) == set(product(chip.cores, PHASES))
    assert tuned["complete"] and tuned["granted_cpus"] == list(range(8)) and tuned["cpus"] == parse_cpus(chip.big)
    assert chip.cores[int(row["cpus"])] == chip.cores[7]
    assert report["cores"] == f"{len(tuned['cpus'])} threads pinned to cores {chip.big}"
    assert "grant" not in "".join([*logs, *report["warnings"]]) and not phone.machine.processes()


def test_a_core_that_never_wakes_is_left_out_and_named(adb, machines, square, tmp_path):
    chip = CHIPS["8-gen-2"]
    adb.attach(machines(**chip.options(parked=0x80)))
    tuned, row, report, logs = tune_bench_validate(square, tmp_path)
    assert all("did not grant core 7, so the others do the work" in log for log in logs)
    assert timed(tmp_path) == set(product(chip.cores[:7], PHASES))
    assert not tuned["complete"]
    assert tuned["cpus"] == [3, 4, 5, 6] and row["cpus"] == "3" and report["cores"] == "4 threads pinned to cores 3-6"
    untuned, _ = results("validate", square, "-n", 2, "-o", tmp_path)
    assert untuned["cores"] == report["cores"] and "did not grant core 7" in "".join(untuned["warnings"])


def test_a_cpuset_over_ssh_gets_no_more_threads_than_cores(sshd, machines, square):
    sshd(machines(properties={}, sysfs={"/virtual-cores/parked": "9"}))
    log = tmac("run", square, "--device", "ssh:board", "-p", "a", "-n", 2, "-t", 4).stderr
    assert "4 threads would have to share cores" in log and "2 threads pinned to cores 1-2" in log
