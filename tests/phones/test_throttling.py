"""Memory, sleep, heat and links that change their port."""

import json
import os
import threading
from pathlib import Path

import pytest

from tests.support import tmac, tmac_error
from tests.support.servers import wait_until
from tmac_py.devices.base import Command
from tmac_py.devices.process import Stop
from tmac_py.devices.select import open_device
from tmac_py.devices.throttling import Throttling, parse_throttling
from tmac_py.diagnosis.logs import diagnose
from tmac_py.research import read_trials

BATTERY = """Current Battery Service state:
  AC powered: false
  USB powered: true
  Max charging current: 500000
  level: 63
  scale: 100
  temperature: 312
"""
THERMAL = """IsStatusOverride: false
Thermal Status: 2
Cached temperatures:
\tTemperature{mValue=95.5, mType=0, mName=CPU7, mStatus=3}
Current temperatures from HAL:
\tTemperature{mValue=71.2, mType=0, mName=CPU0, mStatus=0}
\tTemperature{mValue=74.0, mType=0, mName=CPU7, mStatus=0}
\tTemperature{mValue=80.0, mType=1, mName=GPU0, mStatus=0}
"""
WARM = {"/dumpsys/battery": BATTERY, "/dumpsys/thermalservice": THERMAL} | {
    f"/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_max_freq": 1_400_000 for cpu in (2, 3)
}
RUN = ("--device", "android", "-p", "a", "-n", 2)


def shell(text):
    return Command(["/system/bin/sh", "-c", text], 60)


def test_memory_warns_above_what_is_available_and_refuses_above_the_total(phone, tiny, tmp_path):
    phone.machine.set_memory(available=20 << 20)
    assert "has 20 available" in tmac("run", tiny, *RUN).stderr
    assert "has 20 available" in (text := tmac("validate", tiny, *RUN, "-o", tmp_path).stdout) and "PASSED" in text
    phone.machine.set_memory(available=10 << 20, total=20 << 20)
    assert "has 20 in all" in tmac_error("run", tiny, *RUN, status=1)


def test_swapping_is_reported(phone, tiny, tmp_path):
    phone.machine.write("/emulated/proc/self/status", "VmRSS:\t  100 kB\nVmSwap:\t  512000 kB\n")
    assert "500 MiB of this program has been swapped out" in tmac("run", tiny, *RUN).stderr
    assert "WARNING: 500 MiB of this program" in tmac("validate", tiny, *RUN, "-o", tmp_path).stdout


def test_our_programs_are_the_first_to_be_killed(phone):
    assert Path("/proc/self/oom_score_adj").read_text() != "1000\n"
    assert open_device("android").run(shell("cat /proc/self/oom_score_adj")).text == "1000\n"


def test_the_phone_is_kept_awake_and_else_sleep_is_named(phone, monkeypatch):
    monkeypatch.setattr("tmac_py.devices.android.WAKE_SECONDS", 0.2)
    device = open_device("android")
    device.run(shell("true"))
    monkeypatch.setattr("tmac_py.devices.remote._MAX_SILENCE", 5)
    phone.screen_timeout = 3
    assert device.run(shell("sleep 10")).status == 0
    phone.machine.write("/system/bin/input", "#!/system/bin/sh\nexit 1\n")
    outcome = device.run(shell("sleep 50"))
    assert outcome.stop is Stop.ASLEEP and diagnose(outcome, "It").kind == "asleep"


def test_time_spent_asleep_is_reported(phone):
    outcome = open_device("android").run(shell("sleep 1; echo 2a > /virtual-cores/slept"))
    assert "the device slept for 42 s" in outcome.log


def test_each_measurement_records_the_state_of_the_phone_and_resumes_on_a_new_port(adb, machines, square, tmp_path):
    machine, log = machines(sysfs=WARM), tmp_path / "kcfg.trials.jsonl"
    phone, command = adb.attach(machine), ["tune", square, "--device", "android", "-o", tmp_path / "kcfg.ini"]
    puller = threading.Thread(
        target=lambda: (wait_until(lambda: log.exists() and log.read_text(), 600), phone.unplug())
    )
    puller.start()
    assert "link" in tmac_error(*command, status=1)
    puller.join()
    adb.adb("disconnect", phone.serial)
    assert adb.attach(machine).serial != phone.serial and "resuming after" in tmac(*command).stderr

    state = {"cpu_celsius": 74, "battery_celsius": 31.2, "battery_percent": 63, "is_plugged_in": True}
    state |= {"thermal_status": 2, "frequency_caps_khz": {"2-3": 1_400_000}}
    assert all(state.items() <= row.items() for row in read_trials(log).records())
    (row,) = json.loads(tmac("bench", square, "--device", "android", "--baseline", "q4_0", "--json").stdout)
    assert row["vitals"] == state
    assert "state: CPU at 74 °C, battery at 63% and plugged in" in tmac("validate", square, *RUN, "-o", tmp_path).stdout


@pytest.mark.parametrize(
    ("output", "vitals"),
    [
        ("", Throttling()),
        ("zone gpu-thermal 90000\nzone soc-thermal 51500\n", Throttling(cpu_celsius=51.5)),
        ("battery 40 Discharging\n", Throttling(battery_percent=40, is_plugged_in=False)),
    ],
)
def test_the_state_of_boards_and_laptops(output, vitals):
    assert parse_throttling(output) == vitals


def test_an_unchanged_model_is_hashed_once_and_a_changed_copy_is_replaced(phone, tmp_path):
    machine, model = phone.machine, tmp_path / "model.gguf"
    model.write_bytes(content := os.urandom(2 << 20))
    (machine.root / "system/bin/sha256sum").unlink()
    script = '#!/system/bin/sh\necho "$@" $(readlink /proc/self/fd/0) >> /hashed\nexec /usr/bin/sha256sum "$@"\n'
    machine.write("/system/bin/sha256sum", script).chmod(0o755)

    def push():
        hashed = machine.write("/hashed", "")
        (path,) = open_device("android").push([model])
        assert machine.path(path).read_bytes() == content
        return machine.path(path), "/tmp/tmac/" in hashed.read_text()

    assert [push()[1], push()[1]] == [True, False]
    push()[0].write_bytes(bytes(len(content)))
    assert push()[1]
    model.write_bytes(content := os.urandom(2 << 20))
    assert push()[1] and phone.received.count(len(content)) == 3
