"""A board or a server, through the user's own ssh and its configuration."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tmac_py.base.errors import Fault, InputError
from tmac_py.devices.process import Outcome, run_process
from tmac_py.devices.remote import TRANSFER_SECONDS, RemoteDevice

_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=4")
_MAX_PULL_BYTES = 1 << 30


class Ssh(RemoteDevice):
    def __init__(self, host: str) -> None:
        self.name, host = f"ssh:{host}", host.removeprefix("//")
        if not re.fullmatch(r"[\w\[][\w.@:%\[\]-]*", host):
            raise InputError(f"{host!r} is not a host name", "Use ssh:HOST, ssh:USER@HOST or ssh:USER@HOST:PORT")
        ssh = shutil.which("ssh")
        if ssh is None:
            raise Fault("no-ssh", "ssh is not installed", "Install it, as with `apt install openssh-client`")
        self._host = f"ssh://{host}" if re.fullmatch(r"[^:]+:\d+", host) else host
        self._ssh = [ssh, "-T", *(f"-o{option}" for option in _OPTIONS), "--", self._host]
        self._has_answered = False

    @cached_property
    def folder(self) -> str:
        return self.shell('echo "${XDG_CACHE_HOME:-$HOME/.cache}"')[1].rstrip("\n") + "/tmac-device"

    def shell(self, script: str, timeout: float = 120) -> tuple[int, str]:
        answer = super().shell(script, timeout)
        self._has_answered = True
        return answer

    def shell_command(self, script: str) -> list[str]:
        return [*self._ssh, f"exec sh -c {shlex.quote(script)}"]

    def upload(self, file: Path, path: str) -> Outcome:
        with file.open("rb") as content:
            return run_process(self.shell_command(f"cat > {shlex.quote(path)}"), TRANSFER_SECONDS, stdin=content)

    def pull(self, path: str, destination: Path) -> None:
        outcome = run_process(
            self.shell_command(f"cat {shlex.quote(path)}"), TRANSFER_SECONDS, output_limit=_MAX_PULL_BYTES
        )
        if outcome.status != 0:
            raise Fault("pull-failed", f"Cannot read {path}: {outcome.log.strip()}", "Check the path")
        destination.write_bytes(outcome.stdout)

    def deployment_folder(self, name: str) -> str:
        return self.shell('echo "$HOME"')[1].rstrip("\n") + f"/{name}"

    def way_to_start(self, path: str) -> list[str]:
        return ["ssh", "-t", self._host, shlex.quote(path)]

    @contextmanager
    def forwarding(self, port: int, device_port: int) -> Iterator[None]:
        """The tunnel lasts until its input closes, so it cannot outlive tmac. A shared connection would keep it."""
        ssh, *rest = self.shell_command("echo @tmac-ready; exec cat")
        tunnel = [f"-L127.0.0.1:{port}:127.0.0.1:{device_port}", "-oExitOnForwardFailure=yes", "-oControlPath=none"]
        with subprocess.Popen(
            [ssh, *tunnel, *rest], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        ) as process:
            try:
                if not any(b"@tmac-ready" in line for line in process.stdout or ()):
                    raise InputError(f"ssh cannot forward port {port} to {self.name}", "Choose another with --port")
                yield
            finally:
                process.terminate()

    def link_fault(self, outcome: Outcome) -> Fault:
        said = " ".join(outcome.log.split())[-200:].rstrip(".") or "no answer"
        if self._has_answered:
            return Fault(
                "link-lost",
                f"The link to {self.name} was lost ({said})",
                "Check the network, and run the command again",
            )
        if "Permission denied" in said or "Host key" in said:
            fix = f"Make `ssh {self._host}` work without a prompt, as with ssh-copy-id"
            return Fault("unauthorized", f"{self.name} refused the login ({said})", fix)
        return Fault("no-device", f"Cannot reach {self.name} ({said})", "Check the name, and that its ssh server runs")
