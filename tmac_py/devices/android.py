"""A phone, through the user's own adb."""

import os
import re
import shlex
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tmac_py.base.errors import Fault, InputError, TmacError
from tmac_py.devices.process import Outcome, run_process
from tmac_py.devices.remote import TRANSFER_SECONDS, RemoteDevice

WAKE_SECONDS = 10.0  # a locked phone turns its screen off after about this long
_HOME = "/data/local/tmp"


def find_adb() -> str | None:
    """Under WSL, only the adb.exe of Windows sees the USB ports."""
    sdk = os.environ.get("ANDROID_HOME") or os.environ.get("ANDROID_SDK_ROOT") or Path.home() / "Library/Android/sdk"
    path = os.pathsep.join([*os.get_exec_path(), str(Path(sdk, "platform-tools"))])
    return shutil.which("adb", path=path) or shutil.which("adb.exe", path=path)


def attached(adb: str) -> dict[str, str]:
    """The state of each device, by serial."""
    outcome = run_process([adb, "devices"], 60)
    if outcome.status != 0:
        raise Fault(
            "no-device", f"`adb devices` failed: {outcome.log.strip()[-300:]}", "Get adb working by itself first"
        )
    return dict(re.findall(r"^([^\t\n]+)\t([^\r\n]+)", outcome.text, re.MULTILINE))


def state_fault(serial: str, state: str) -> Fault:
    if state in ("unauthorized", "authorizing"):
        cause = f"The phone {serial} is unauthorized: it has not accepted this computer's adb key"
        return Fault("unauthorized", cause, "Unlock it and allow USB debugging in the dialog")
    if state.startswith("no permissions"):
        return Fault("no-permissions", f"This user may not open the USB device {serial}", "Add a udev rule for it")
    return Fault("offline", f"The phone {serial} is {state}", "Plug it in again, or run `adb reconnect`")


class Android(RemoteDevice):
    folder = f"{_HOME}/tmac"

    def __init__(self, serial: str = "") -> None:
        adb = find_adb()
        if adb is None:
            raise Fault("no-adb", "adb is not installed", "Install Android's platform tools, as with `apt install adb`")
        serial, states = serial or os.environ.get("ANDROID_SERIAL", ""), attached(adb)
        if not states or (serial and serial not in states):
            others = f"; adb lists {', '.join(states)}" if states else ""
            cause = f"No device {serial + ' ' if serial else ''}is attached{others}"
            raise Fault("no-device", cause, "Plug the phone in, turn on USB debugging and check `adb devices`")
        if not serial and len(states) > 1:
            cause = f"More than one device is attached: {', '.join(states)}"
            raise Fault("several-devices", cause, f"Choose one, as with --device android:{next(iter(states))}")
        self._serial = serial or next(iter(states))
        if states[self._serial] != "device":
            raise state_fault(self._serial, states[self._serial])
        self.name, self._adb = f"android:{self._serial}", [adb, "-s", self._serial]
        self._is_wireless, self._next_waking = ":" in self._serial or "._adb" in self._serial, 0.0

    def shell_command(self, script: str) -> list[str]:
        return [*self._adb, "shell", script]

    def _local(self, file: Path) -> str:
        """The path to give adb. Under WSL, adb.exe needs a Windows path."""
        if not self._adb[0].endswith(".exe"):
            return str(file.absolute())
        folder = run_process(["wslpath", "-w", str(file.resolve().parent)], 60).text.rstrip("\r\n\\")
        return f"{folder}\\{file.resolve().name}"

    def upload(self, file: Path, path: str) -> Outcome:
        return run_process([*self._adb, "push", self._local(file), path], TRANSFER_SECONDS)

    def pull(self, path: str, destination: Path) -> None:
        outcome = run_process([*self._adb, "pull", path, self._local(destination)], TRANSFER_SECONDS)
        if outcome.status != 0:
            raise Fault("pull-failed", f"Cannot read {path}: {(outcome.text + outcome.log).strip()}", "Check the path")

    def _wake(self) -> None:
        with suppress(TmacError):  # the work itself reports a lost link
            self.shell("input keyevent KEYCODE_WAKEUP", 10)
        self._next_waking = time.monotonic() + WAKE_SECONDS

    @contextmanager
    def awake(self) -> Iterator[None]:
        """adbd takes no wake lock, and a sleeping phone stalls a wireless link and slows its cores."""

        def keep_waking() -> None:
            while not ended.wait(self._next_waking - time.monotonic()):
                self._wake()

        if time.monotonic() > self._next_waking:
            self._wake()
        ended, waker = threading.Event(), threading.Thread(target=keep_waking, daemon=True)
        waker.start()
        try:
            yield
        finally:
            ended.set()
            waker.join()

    def is_asleep(self) -> bool:
        with suppress(TmacError):
            return self._is_wireless and self.shell("dumpsys power | grep -qE 'mWakefulness=(Asleep|Doz)'", 10)[0] == 0
        return False

    def link_fault(self, outcome: Outcome) -> Fault:
        said = outcome.log.strip()[-200:] or "no answer"
        fix = "The phone may have gone to sleep: wake it, `adb connect` to its new port," if self._is_wireless else None
        cause = f"The link to {self.name} was lost ({said})"
        return Fault("link-lost", cause, f"{fix or 'Check the cable,'} and run the command again")

    def deployment_folder(self, name: str) -> str:
        return f"{_HOME}/{name}"

    def way_to_start(self, path: str) -> list[str]:
        return [Path(self._adb[0]).name, "-s", self._serial, "shell", "-t", shlex.quote(path)]

    @contextmanager
    def forwarding(self, port: int, device_port: int) -> Iterator[None]:
        outcome = run_process([*self._adb, "forward", "--no-rebind", f"tcp:{port}", f"tcp:{device_port}"], 60)
        if outcome.status != 0:
            raise InputError(f"adb cannot forward port {port}: {outcome.log.strip()}", "Choose another with --port")
        try:
            yield
        finally:
            run_process([*self._adb, "forward", "--remove", f"tcp:{port}"], 10)
