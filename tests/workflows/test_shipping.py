"""`tmac bringup` and `tmac deploy`: what is validated is what ships."""

import getpass
import json
import re
import shlex
import subprocess

import pytest

from tests.support import tmac, tmac_error
from tests.support.logits import with_chat_template
from tests.support.machine import BIG, LITTLE
from tmac_py.formats.kcfg import Kcfg

pytestmark = pytest.mark.slow

ANSWER = "-p a -n 4 -st --temp 0"


def ran(log):
    return set(re.findall(r"tmac: core (\S+) ran (\S+) with (\S+) \(tuned\)", log))


def test_from_a_checkpoint_to_a_script_that_runs_as_tuned(adb, phone, square, tmp_path):
    folder, machine = tmp_path / "my phone", phone.machine
    shown = tmac(
        "bringup", square.with_name("checkpoint"), "--device", "android", "-o", folder, "--budget", 3000
    ).stdout
    report, text = json.loads((folder / "report.json").read_text()), (folder / "report.txt").read_text()
    assert report["emulated"] and report["validation"]["passed"] and report["tuning"]["cpus"] == [2, 3]
    assert {(row["tokens"], row["threads"]) for row in report["bench"]} == {(1, 1), (1, 2), (64, 1), (64, 2)}
    assert report["served"]["emulated"] and "Through the server" in text and "first token" in text
    assert "Cortex-A76" in text and "of bandwidth" in text and "Emulated" in text and text in shown
    for private in (
        machine.serial,
        phone.serial,
        "my phone",
        square.parent.name,
        getpass.getuser(),
        str(tmp_path.parent),
    ):
        assert private not in text + json.dumps(report)

    command = shlex.split(shown.splitlines()[-1])
    assert command[:2] == ["tmac", "deploy"]
    script = shlex.split(tmac(*command[1:]).stdout.splitlines()[-1])[-1]
    assert script == "/data/local/tmp/tmac-model/run.sh"
    assert phone.received.count((folder / "model.gguf").stat().st_size) == 1
    adb.adb("shell", "rm -r /data/local/tmp/tmac")

    sections = Kcfg.read(folder / "kcfg.ini").sections

    def tuned(core):
        """A prompt goes to panels unless they are off, and the output layer gets only its last token."""
        keys, has_panels = sections[f"tmac.core.{core}"], sections[f"tmac.core.{BIG}"].get("panels") != "off"
        used = ("decode.", "attention") if has_panels else ("decode.", "attention", "prefill.m128_")
        return {(core, key, keys[key]) for key in keys if key.startswith(used)}

    alone = adb.adb("shell", f"{script} {ANSWER}")
    assert alone.returncode == 0 and "2 threads pinned to cores 2-3" in alone.stderr and ran(alone.stderr) == tuned(BIG)
    assert "Generation:" in alone.stdout and "warning" not in alone.stderr
    for flags in (f"taskset 3 {script}", f"{script} -C 3 -t 2"):  # the user's own choice wins
        log = adb.adb("shell", f"{flags} {ANSWER}").stderr
        assert "2 threads pinned to cores 0-1" in log and ran(log) == tuned(LITTLE)
    assert "1 thread pinned to core 2" in adb.adb("shell", f"{script} -t 1 {ANSWER}").stderr
    assert "2 threads pinned to cores 2-3" in adb.adb("shell", f"{script} bench -p 0 -n 2 -r 1").stderr


def test_without_a_kcfg_the_little_cores_are_avoided_and_awkward_names_stay_text(sshd, machines, square, tmp_path):
    sshd(machine := machines(properties={}))
    model = with_chat_template(square, tmp_path / "chat.gguf")
    folder, system = "/data/home/it's $(here)", 'Say "$(touch /data/x)" `id`\\n'
    done = json.loads(
        tmac("deploy", model, "--device", "ssh:board", "--folder", folder, "-sys", system, "--json").stdout
    )
    assert not done["tuned"] and sorted(done["files"]) == sorted(x.name for x in machine.path(folder).iterdir())
    result = subprocess.run([*done["command"], ANSWER, "-v"], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert "2 threads pinned to cores 2-3" in result.stderr and json.dumps(system)[1:-1] in result.stderr
    assert not machine.path("/data/x").exists()


def test_a_folder_on_the_host_can_be_moved(square, tmp_path):
    tmac("deploy", square, cwd=tmp_path)
    moved = (tmp_path / "tmac-model").rename(tmp_path / "else where")
    result = subprocess.run([moved / "run.sh", *ANSWER.split()], capture_output=True, text=True)
    assert result.returncode == 0 and "14 of 14" in result.stderr
    assert "kcfg.ini" in tmac_error("deploy", square, "--kcfg", moved / "kcfg.ini", "--folder", moved)


def test_a_failed_bringup_still_writes_its_report(adb, machines, square, tmp_path):
    adb.attach(machines(disk="100k"))
    assert "is full" in tmac_error("bringup", square, "--device", "android", "-o", tmp_path, status=1)
    assert json.loads((tmp_path / "report.json").read_text())["fault"] == "disk-full"


@pytest.mark.parametrize(("stored", "status"), [(100, 0), (0.01, 1)], ids=["slower before", "faster before"])
def test_the_plugin_gives_pytest_benchmark_a_ratio(square, pytester, monkeypatch, stored, status):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark would switch itself off
    pytester.makepyfile(f"def test_speed(tmac_device):\n    tmac_device.bench({str(square)!r}, threads=1, rounds=2)")
    pytester.runpytest_subprocess("--benchmark-save=before").assert_outcomes(passed=1)
    (path,) = pytester.path.glob(".benchmarks/*/*.json")
    (saved,) = (content := json.loads(path.read_text()))["benchmarks"]
    assert saved["stats"]["median"] == pytest.approx(1 / saved["extra_info"]["speedup"])
    saved["stats"]["median"] *= stored
    path.write_text(json.dumps(content))
    assert pytester.runpytest_subprocess("--benchmark-compare", "--benchmark-compare-fail=median:10%").ret == status
