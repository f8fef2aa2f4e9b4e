"""From a DEVICE argument to a device."""

import re
from collections.abc import Callable

from tmac_py.base.errors import InputError
from tmac_py.devices.android import Android
from tmac_py.devices.base import Device
from tmac_py.devices.local import Host, Qemu
from tmac_py.devices.ssh import Ssh


def check_device_name(name: str) -> None:
    if not re.fullmatch(r"host|android(:.+)?|(ssh|qemu):.+", name):
        raise InputError(f"{name!r} is not a device", "Use host, android, android:SERIAL, ssh:HOST or qemu:CPU")


def open_device(name: str) -> Device:
    check_device_name(name)
    kind, _, detail = name.partition(":")
    makers: dict[str, Callable[[str], Device]] = {
        "host": lambda _: Host(),
        "android": Android,
        "ssh": Ssh,
        "qemu": Qemu,
    }
    return makers[kind](detail)
