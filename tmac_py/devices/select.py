"""From a DEVICE argument to a device."""

from tmac_py.devices.android import Android
from tmac_py.devices.base import Device
from tmac_py.devices.local import Host, Qemu
from tmac_py.devices.ssh import Ssh
from tmac_py.errors import InputError


def open_device(name: str) -> Device:
    match name.partition(":"):
        case "host", "", _:
            return Host()
        case "android", _, serial:
            return Android(serial)
        case "ssh", _, host if host:
            return Ssh(host)
        case "qemu", _, cpu if cpu:
            return Qemu(cpu)
    raise InputError(f"{name!r} is not a device", "Use host, android, android:SERIAL, ssh:HOST or qemu:CPU")
