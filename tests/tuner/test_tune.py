"""`tmac tune` on stand-in devices, whose timings mean nothing and are never asserted."""

import json
import re
import threading

import numpy as np
import pytest

from tests.support import tmac, tmac_error
from tests.support.logits import as_t_mac_wrote_it
from tests.support.machine import BIG, LITTLE
from tests.support.programs import multiply_on
from tests.support.servers import wait_until
from tests.support.weights import random_weight
from tmac_py.bindings.c_api import tensor_fields
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.codegen.defaults import default_schedule
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.programs import kernels_program
from tmac_py.devices.select import open_device
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import open_model
from tmac_py.research import read_trials
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.specs import WeightSpec

pytestmark = pytest.mark.slow


def core_sections(kcfg):
    return {name.rpartition(".")[2]: keys for name, keys in kcfg.sections.items() if name.startswith("tmac.core.")}


def steps(log):
    return [json.loads(line).get("step") for line in log.read_text().splitlines()] if log.exists() else []


@pytest.mark.parametrize("device", ["android", "ssh:board"])
def test_each_core_type_runs_what_was_tuned_for_it(request, machines, square, tmp_path, device):
    machine, path = machines(), tmp_path / "kcfg.ini"
    request.getfixturevalue("adb").attach(machine) if device == "android" else request.getfixturevalue("sshd")(machine)
    table = tmac("tune", square, "--device", device, "-o", path).stdout
    assert "Cortex-A55" in table and "Cortex-A76" in table and "emulated, not measured" in table
    trials = read_trials(tmp_path / "kcfg.trials.jsonl").to_frame()
    assert set(trials.core_name) == {"Cortex-A55", "Cortex-A76", "all"} and trials.emulated.all()
    kcfg, (spec,) = Kcfg.read(path), open_model(square).specs
    cores = core_sections(kcfg)
    assert set(cores) == {BIG, LITTLE} and {section["measured"] for section in cores.values()} == {"false"}
    assert kcfg.layouts() == Kcfg.read(square.with_suffix(".kcfg.ini")).layouts()
    assert (kcfg.sections["tmac"]["cpus"], kcfg.sections["tmac"]["threads"]) == ("2-3", "2")

    def ran(log):
        return set(re.findall(r"tmac: core (\S+) ran (\S+) with (\S+) \(tuned\)", log))

    def validated(*flags):
        tmac("validate", square, "--device", device, "--kcfg", path, "-o", tmp_path / "report", *flags)
        return ran((tmp_path / "report/run.log").read_text())

    def chosen(*ids, keys=(f"decode.{spec.name}", f"prefill.{spec.name}", "attention")):
        return {(core, key, cores[core][key]) for core in ids for key in keys if key in cores[core]}

    run = ["run", square, "--device", device, "--kcfg", path, "--raw", "-p", "a b c d e f g h i j", "-n", 3]
    assert ran(tmac(*run).stderr) == chosen(BIG)
    # llama-cli's prompt goes to panels, unless the tuner turned them off.
    assert chosen(BIG, keys=(f"decode.{spec.name}", "attention")) <= validated() <= chosen(BIG)
    # Tiles go to whichever thread is free, so a small product may pass a core by.
    on_all = validated("-t", 4, "-n", 8)
    assert on_all <= chosen(BIG, LITTLE) and {core for core, _, _ in on_all} == {BIG, LITTLE}
    assert not machine.processes()


def test_without_a_kcfg_each_core_type_runs_its_modelled_default(phone):
    device, spec = open_device("android"), WeightSpec(rows=64, cols=256, bits=2, group_size=128, zeros=True)
    isa, format = device.description.isa, KernelFormat.of(spec)
    layout, int_n = padded_int_n(random_weight(np.random.default_rng(0), 64, 256, 2, 128))
    program, expected = kernels_program(kernels_for(isa, [format])), set()
    for core, cpu in ((LITTLE, 0), (BIG, 3)):
        expected.add(schedule := default_schedule(isa, format, "decode", core))
        outcome, _ = multiply_on(
            device, program, tensor_fields(layout), int_n, np.zeros((1, 256)), threads=1, cpus=[cpu]
        )
        assert f"core {core} ran decode.{spec.name} with {schedule} (default)" in outcome.text
    assert len(expected) == 2


def test_resumes_after_a_pulled_cable(adb, phone, square, tmp_path):
    command, log = ["tune", square, "--device", "android", "-o", tmp_path / "kcfg.ini"], tmp_path / "kcfg.trials.jsonl"
    puller = threading.Thread(target=lambda: (wait_until(lambda: len(steps(log)) >= 2, 600), phone.unplug()))
    puller.start()
    assert "link" in tmac_error(*command, status=1) and not (tmp_path / "kcfg.ini").exists()
    puller.join()
    before = steps(log)
    adb.plug_in(phone)
    assert f"resuming after {len(before)} logged" in tmac(*command).stderr
    assert steps(log)[: len(before)] == before and len(set(steps(log))) == len(steps(log))


def test_several_phones_at_once_and_parked_cores(adb, machines, square, tmp_path):
    phones = [adb.attach(machines()) for _ in range(2)]
    phones[0].machine.write("/virtual-cores/parked", "8")
    phones[1].machine.write("/virtual-cores/parked", "c")
    devices = [word for phone in phones for word in ("--device", f"android:{phone.serial}")]
    one_parked, both_parked = json.loads(tmac("tune", square, *devices, "-o", tmp_path / "kcfg.ini", "--json").stdout)
    assert (one_parked["granted_cpus"], both_parked["granted_cpus"]) == ([0, 1, 2], [0, 1])
    assert one_parked["complete"] and one_parked["kcfg"] != both_parked["kcfg"]
    cores = core_sections(Kcfg.read(tmp_path / both_parked["kcfg"]))
    assert "no such core was granted" in cores[BIG]["source"] and "granted" not in cores[LITTLE]["source"]


def test_set_up_is_not_counted_and_a_spent_budget_keeps_the_defaults(square, tmp_path):
    result = tmac("tune", square, "--budget", 0.001, "-o", tmp_path / "kcfg.ini")
    assert "not tuned: out of time" in result.stdout and "The same command resumes" in result.stdout
    trials = read_trials(tmp_path / "kcfg.trials.jsonl").to_frame()
    assert set(trials[trials.step != "layout"].phase.dropna()) == {"decode"}


def test_the_host_is_measured(square, tmp_path):
    (summary,) = json.loads(tmac("tune", square, "--budget", 600, "-o", tmp_path / "kcfg.ini", "--json").stdout)
    assert summary["complete"] and summary["cpus"] and not summary["emulated"]
    assert all(0 < row["tuned_us"] <= row["default_us"] and not row["rejected"] for row in summary["results"])
    assert Kcfg.read(tmp_path / "kcfg.ini").sections["tmac"]["measured"] == "true"


def test_takes_its_kcfg_from_the_environment_too(square, tmp_path):
    old, output = as_t_mac_wrote_it(square, tmp_path / "old.gguf"), tmp_path / "kcfg.ini"
    command, tilings = ["tune", old, "--budget", 0.001, "-o", output], square.with_suffix(".kcfg.ini")
    assert "the kcfg that gives its layout is missing" in tmac_error(*command)
    tmac(*command, env={"TMAC_KCFG_FILE": tilings})
    assert Kcfg.read(output).layouts() == Kcfg.read(tilings).layouts()
    tmac("tune", square, "--budget", 0.001, "-o", tmp_path / "new.ini", env={"TMAC_KCFG_FILE": tmp_path / "new.ini"})
