"""The device interface, through the real adb and ssh clients."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support import tmac
from tests.support.servers import wait_until
from tmac_py.base.errors import Fault
from tmac_py.devices import process
from tmac_py.devices.base import Command
from tmac_py.devices.process import Stop
from tmac_py.devices.select import open_device

AWKWARD = [
    'it\'s "so"',
    " two  spaces ",
    "$(touch /data/x) `id` $HOME",
    "<|im_start|>",
    "a\nb\r\n",
    "日本語 ü",
    "\\n*",
    "",
]


@pytest.fixture(params=["adb", "old adb", "real adbd", "ssh"])
def remote(request, machines):
    machine = machines()
    if request.param == "ssh":
        request.getfixturevalue("sshd")(machine)
        return open_device("ssh:board"), machine
    if request.param == "real adbd":
        request.getfixturevalue("real_adbd")(machine)
    else:
        request.getfixturevalue("adb").attach(machine, is_old=request.param == "old adb")
    return open_device("android"), machine


def script(text, timeout=60, *arguments, **options):
    return Command(["/system/bin/sh", "-c", text, "sh", *arguments], timeout, **options)


def test_text_streams_and_status_arrive_unchanged(remote):
    device, machine = remote
    for arguments in (AWKWARD, AWKWARD * 200):  # the second is too long for an old adbd's command line
        command = script('print -rN -- "$@" "$V"; echo log >&2; exit 3', 60, *arguments, environment={"V": AWKWARD[2]})
        outcome = device.run(command)
        assert outcome.text.split("\0")[:-1] == [*arguments, AWKWARD[2]]
        assert (outcome.log, outcome.status) == ("log\n", 3)
    assert not machine.path("/data/x").exists()
    assert [device.run(script(text)).status for text in ("kill -SEGV $$", "exit 255", "cat")] == [139, 255, 0]


def test_files_with_any_name_go_there_and_back(remote, tmp_path):
    device, machine = remote
    folder = tmp_path / "-a 'folder'"
    folder.mkdir()
    source = folder / "".join(AWKWARD).replace("/", "")
    source.write_bytes(bytes(range(256)) * 1000)
    (path,) = device.push([source])
    assert machine.path(path).name == source.name and machine.path(path).read_bytes() == source.read_bytes()
    device.pull(path, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("caches", [1, 2], ids=["from one machine", "from two"])
def test_two_pushes_of_one_file_leave_each_other_alone(remote, tmp_path, monkeypatch, caches):
    (device, machine), file = remote, tmp_path / "model.gguf"
    file.write_bytes(bytes(100_000))
    upload, uploads, others = device.upload, [], []

    def upload_and_let_another_start(*given):
        outcome = upload(*given)
        uploads.append(given)
        if len(uploads) == 1:
            if caches == 2:
                monkeypatch.setenv("TMAC_CACHE_DIR", str(tmp_path / "cache"))
            others.append(pool.submit(device.push, [file]))
            wait(others, 60 if caches == 2 else 2)
        return outcome

    device.upload = upload_and_let_another_start
    with ThreadPoolExecutor() as pool:
        (path,) = device.push([file])
    assert others[0].result() == [path] and len(uploads) == caches
    assert [x.read_bytes() for x in machine.path(path).parent.iterdir()] == [file.read_bytes()]


def test_only_what_changed_is_pushed(remote, tmp_path):
    device, machine = remote
    files = [tmp_path / name for name in ("same", "edited", "damaged")]
    for file in files:
        file.write_text("one")
    copies = [machine.path(path) for path in device.push(files)]
    before = copies[0].stat()
    files[1].write_text("two")
    copies[2].write_text("eno")
    device.push(files)
    assert [copy.read_text() for copy in copies] == ["one", "two", "one"] and copies[0].stat().st_ino == before.st_ino
    assert len(list(copies[0].parent.iterdir())) == 3


def test_limits_stop_a_program_and_its_children(remote):
    device, machine = remote
    assert device.run(script("sleep 600 & sleep 600", 0.5)).stop is Stop.TIME_LIMIT
    assert device.run(script("sleep 600 & exit 0")).status == 0
    wait_until(lambda: not machine.processes(), 20)


def test_endless_output_is_cut(phone, monkeypatch):
    monkeypatch.setattr("tmac_py.devices.remote.OUTPUT_LIMIT", 100_000)
    assert open_device("android").run(script("yes")).stop is Stop.OUTPUT_LIMIT
    assert process.run_process(["yes"], 60, output_limit=100_000).stop is Stop.OUTPUT_LIMIT


def test_a_pulled_cable_leaves_no_process(phone):
    def unplug():
        wait_until(lambda: any(words[0] == "sleep" for words in phone.machine.processes().values()))
        time.sleep(0.2)
        phone.unplug()

    threading.Thread(target=unplug).start()
    assert open_device("android").run(script("trap '' HUP; sleep 600; true", 600)).stop is Stop.LINK_LOST
    wait_until(lambda: not phone.machine.processes(), 20)


@pytest.mark.parametrize(("host", "kind"), [("nowhere", "no-device"), ("stranger", "unauthorized")])
def test_ssh_says_why_it_cannot_log_in(sshd, host, kind):
    sshd()
    with pytest.raises(Fault) as fault:
        open_device(f"ssh:{host}").describe()
    assert fault.value.kind == kind


def test_devices_lists_each_with_its_clusters_or_its_fault(adb, machines):
    phones = [adb.attach(machines(), is_authorized=state) for state in (True, False)]
    found = {entry["device"]: entry for entry in json.loads(tmac("devices", "--json").stdout)}
    good, refused = (found[f"android:{phone.serial}"] for phone in phones)
    assert found["host"]["clusters"] and good["emulated"] and "unauthorized" in refused["cause"]
    assert "cores 2-3: Cortex-A76" in tmac("devices", env={"ANDROID_SERIAL": "other"}).stdout
