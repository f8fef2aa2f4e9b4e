"""Makes a llama-server on a device reachable from this machine's loopback."""

import math
import os
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from threading import Event
from typing import TypeVar

from tmac_py.base.errors import InputError, ToolError
from tmac_py.devices.base import Command, Device
from tmac_py.devices.local import Host
from tmac_py.diagnosis.logs import diagnose
from tmac_py.llama_run.client import Client

_LISTENING = re.compile(rb"listening on (https?)://\S+:(\d+)\s")
_Result = TypeVar("_Result")


def free_port(wanted: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        cause = f"Port {wanted} of this machine cannot be used: {os.strerror(error.errno or 0)}"
        raise InputError(cause, "Choose another with --port") from None


@dataclass(slots=True)
class Forwarder:
    """Reads the server's log, and once it listens forwards `port` to it until `cleanup` closes."""

    device: Device
    port: int
    cleanup: ExitStack
    on_ready: Callable[[str], None]
    """Is given the base URL of the API."""
    _unread: bytes | None = b""

    @property
    def words(self) -> list[str]:
        return ["--port", str(self.port if isinstance(self.device, Host) else 0)]

    def feed(self, data: bytes) -> None:
        if self._unread is None:
            return
        self._unread = self._unread[-200:] + data
        if found := _LISTENING.search(self._unread):
            self._unread = None
            self.cleanup.enter_context(self.device.forwarding(self.port, int(found[2])))
            self.on_ready(f"{found[1].decode()}://127.0.0.1:{self.port}/v1")


class _WorkIsDone(Exception):
    pass


def with_server(
    device: Device,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    cpus: Sequence[int],
    work: Callable[[Client], _Result],
) -> _Result:
    """Runs the server for as long as `work` takes."""
    client, is_done, jobs = Client(free_port(0)), Event(), list[Future[_Result]]()

    def work_and_end() -> _Result:
        try:
            return work(client)
        finally:
            is_done.set()
            with suppress(ToolError):  # a device's program can be stopped only as it writes, and this makes it write
                client.post("/completion", {"prompt": [0], "n_predict": 1})

    def watch(data: bytes) -> None:
        if is_done.is_set():
            raise _WorkIsDone
        forwarder.feed(data)

    with ThreadPoolExecutor(1) as pool, ExitStack() as cleanup, suppress(_WorkIsDone):
        forwarder = Forwarder(device, client.port, cleanup, lambda _: jobs.append(pool.submit(work_and_end)))
        command = Command(
            [*arguments, "--host", "127.0.0.1", *forwarder.words], math.inf, environment, cpus, is_endless=True
        )
        raise diagnose(device.run(command, watch, watch), "llama-server")
    return jobs[0].result()
