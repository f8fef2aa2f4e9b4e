"""Debian's own adbd on a stand-in phone. It listens on every interface, so it gets a network with only loopback."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from tests.support import compile_c, require, unavailable
from tests.support.servers import wait_until

_PORT = 5600
_START = f"""ifconfig lo up && cd /adbd && export LD_LIBRARY_PATH=$(echo $PWD/usr/lib/*/android) &&
export LD_PRELOAD="/adbd/without_vsock.so $LD_PRELOAD" ADBD_PORT={_PORT} && echo isolated &&
exec usr/lib/android-sdk/platform-tools/adbd"""


class RealAdbd:
    """The adb server shares that network, and is reached through a socket file."""

    def __init__(self, machine, home):
        require("adb")
        if not (unpacked := os.environ.get("TMAC_TEST_ADBD")):
            unavailable("TMAC_TEST_ADBD does not name a folder that .ci/unpack-adbd has filled")
        folder = shutil.copytree(unpacked, machine.root / "adbd", symlinks=True)
        source = Path(__file__).with_name("without_vsock.c")
        compile_c(source, folder / "without_vsock.so", f"{platform.machine()}-linux-gnu", "-shared")
        *enter, shell, flag = machine.shell
        self._daemon = subprocess.Popen(
            [*enter, "/usr/bin/unshare", "-n", shell, flag, _START], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert self._daemon.stdout.readline() == b"isolated\n"
        machine.daemons.add(self._daemon.pid)

        address = f"localfilesystem:{home / 'socket'}"
        self.environment = {"ADB_SERVER_SOCKET": address, "ADB_MDNS": "0", "ADB_EMU": "0", "ADB_USB": "0"}
        own = {"env": {**os.environ, **self.environment, "HOME": str(home)}, "stderr": subprocess.DEVNULL}
        inside = ["nsenter", "-t", str(self._daemon.pid), "-U", "-n", "--preserve-credentials"]
        self._server = subprocess.Popen([*inside, "adb", "-L", address, "nodaemon", "server"], **own)
        wait_until((home / "socket").exists)
        wait_until(lambda: b"connected to" in subprocess.check_output(["adb", "connect", f"127.0.0.1:{_PORT}"], **own))
        subprocess.run(["adb", "wait-for-device"], check=True, timeout=120, **own)

    def close(self):
        for process in (self._server, self._daemon):
            process.kill()
            process.wait()
        self._daemon.stdout.close()
