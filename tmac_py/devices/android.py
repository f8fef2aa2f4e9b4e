"""A phone, through the user's own adb."""

import os
import re
import shutil
from pathlib import Path

from tmac_py.base.errors import Fault
from tmac_py.devices.process import Outcome, run_process
from tmac_py.devices.remote import TRANSFER_SECONDS, RemoteDevice


def find_adb() -> str | None:
    sdk = os.environ.get("ANDROID_HOME") or os.environ.get("ANDROID_SDK_ROOT")
    return shutil.which("adb") or (shutil.which("adb", path=Path(sdk, "platform-tools")) if sdk else None)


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
    folder = "/data/local/tmp/tmac"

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

    def shell_command(self, script: str) -> list[str]:
        return [*self._adb, "shell", script]

    def upload(self, file: Path, path: str) -> Outcome:
        return run_process([*self._adb, "push", str(file), path], TRANSFER_SECONDS)

    def pull(self, path: str, destination: Path) -> None:
        outcome = run_process([*self._adb, "pull", path, str(destination.absolute())], TRANSFER_SECONDS)
        if outcome.status != 0:
            raise Fault("pull-failed", f"Cannot read {path}: {(outcome.text + outcome.log).strip()}", "Check the path")

    def link_fault(self, outcome: Outcome) -> Fault:
        said = outcome.log.strip()[-200:] or "no answer"
        return Fault(
            "link-lost", f"The link to {self.name} was lost ({said})", "Check the cable, and run the command again"
        )
