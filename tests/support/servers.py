"""The real adb server and sshd, on loopback and on ports of their own."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

from tests.support import require
from tests.support.adbd import Adbd

OTHER_PHONES = ("ANDROID_SERIAL", "ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS")
"""Variables that would send adb to a server or a phone of the user's."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class AdbServer:
    """Discovery of every kind is off: it knows only the daemons that it is told to connect to."""

    def __init__(self, home):
        require("adb")
        port, self._daemons = free_port(), []
        self.environment = {"ANDROID_ADB_SERVER_PORT": str(port), "ADB_MDNS": "0", "ADB_EMU": "0", "ADB_USB": "0"}
        self._own = {**os.environ, **self.environment, "HOME": str(home)}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(["adb", "nodaemon", "server"], env=self._own, **quiet)
        wait_until(lambda: _is_listening(port))

    def adb(self, *arguments):
        return subprocess.run(
            ["adb", *arguments], env=self._own, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )

    def attach(self, machine, **options):
        self._daemons.append(daemon := Adbd(machine, **options))
        self.plug_in(daemon)
        return daemon

    def plug_in(self, daemon):
        daemon.is_plugged = True
        self.adb("disconnect", daemon.serial)
        self.adb("connect", daemon.serial)
        state = "device" if daemon.is_authorized else "unauthorized"
        wait_until(lambda: f"{daemon.serial}\t{state}" in self.adb("devices").stdout)

    def close(self):
        self._process.kill()
        self._process.wait()
        for daemon in self._daemons:
            daemon.close()


class Sshd:
    """The host `board` logs in to `machine`, or to this one; `stranger` has no key; nothing answers at `nowhere`."""

    def __init__(self, folder, machine=None):
        require("ssh", "sshd", "ssh-keygen")
        port = free_port()
        for key in ("host", "user", "other"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        shell = machine.shell if machine else ["env", f"XDG_CACHE_HOME={folder}", "sh", "-c"]
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            "UseDNS no\nKexAlgorithms curve25519-sha256\n"
            f'ForceCommand exec {shlex.join(shell)} "$SSH_ORIGINAL_COMMAND"\n'
        )
        (folder / "ssh_config").write_text(
            f"Host nowhere\n Port {free_port()}\nHost stranger\n IdentityFile {folder}/other\n"
            f"Host board\n IdentityFile {folder}/user\n"
            f"Host *\n HostName 127.0.0.1\n Port {port}\n User {getpass.getuser()}\n IdentitiesOnly yes\n"
            f" StrictHostKeyChecking no\n UserKnownHostsFile {folder}/known_hosts\n LogLevel ERROR\n"
        )
        # ssh takes its configuration from the account's home whatever HOME says, so a wrapper passes ours.
        wrapper = folder / "bin/ssh"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(str(folder))}/ssh_config "$@"\n')
        wrapper.chmod(0o755)
        self.environment = {"PATH": f"{wrapper.parent}:{os.environ['PATH']}"}
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        self._process = subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", folder / "sshd.log"])
        wait_until(lambda: _is_listening(port))

    def close(self):
        self._process.terminate()
        self._process.wait()
