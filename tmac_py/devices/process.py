"""Runs a local program under limits, and leaves none of its processes behind."""

import math
import os
import re
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from typing import IO, Any

OUTPUT_LIMIT = 16 << 20
NO_LIMIT = 1 << 62
_KEPT_BYTES = 1 << 20  # the end of an output that has no limit
_RECORD_LINE = re.compile(rb"\x1etmac-record (.*)\n")  # llama.cpp may have begun the line
Listener = Callable[[bytes], None]


class Stop(Enum):
    """Why a program did not end by itself."""

    TIME_LIMIT = "time limit"
    OUTPUT_LIMIT = "output limit"
    LINK_LOST = "link lost"
    ASLEEP = "device asleep"


@dataclass(frozen=True, slots=True)
class Outcome:
    status: int | None
    """As a shell reports it: 128 + N for signal N. None if the program was stopped."""
    stop: Stop | None
    stdout: bytes
    stderr: bytes
    events: tuple[str, ...] = ()
    """The JSON lines of a run record, which llama_run/run_record.py reads."""
    warnings: tuple[str, ...] = ()
    """About the device, from tmac's launcher. The log has them too."""

    @classmethod
    def of(cls, status: int | None, stop: Stop | None, stdout: bytes, stderr: bytes) -> "Outcome":
        """Moves the run record out of `stderr`, so that no log shows it."""
        events = tuple(line.decode(errors="replace") for line in _RECORD_LINE.findall(stderr))
        return cls(status, stop, stdout, _RECORD_LINE.sub(b"", stderr), events)

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def log(self) -> str:
        return self.stderr.decode(errors="replace")

    @property
    def ending(self) -> str:
        """How it ended, as a line to append to its log. The rules of `tmac doctor` match it."""
        return f"--- {self.stop.value if self.stop else f'status {self.status}'}"


class Output:
    """One stream of a program, as it arrives."""

    def __init__(self, listener: Listener | None, limit: int) -> None:
        self.data, self._listener, self._is_endless = bytearray(), listener, limit == NO_LIMIT

    def add(self, data: bytes) -> None:
        self.data.extend(data)
        if self._is_endless:
            del self.data[:-_KEPT_BYTES]
        if self._listener:
            self._listener(data)


def _collect(
    process: "subprocess.Popen[bytes]", timeout: float, silence: float, limit: int, stdout: Output, stderr: Output
) -> Outcome:
    assert process.stdout and process.stderr
    stop = None
    started = last_heard = time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while stop is None:
            has_ended = process.poll() is not None
            ready = selector.select(0 if has_ended else 0.1 if selector.get_map() else 0.002)
            if has_ended and not ready:
                return Outcome.of(shell_status(process.returncode), None, bytes(stdout.data), bytes(stderr.data))
            for key, _ in ready:
                if not (data := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fileobj)
                key.data.add(data)
                last_heard = time.monotonic()
            if len(stdout.data) + len(stderr.data) > limit:
                stop = Stop.OUTPUT_LIMIT
            elif time.monotonic() > min(started + timeout, last_heard + silence):
                stop = Stop.TIME_LIMIT
    return Outcome.of(None, stop, bytes(stdout.data), bytes(stderr.data))


def shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


@contextmanager
def _watchdog() -> Iterator[Callable[[int], object]]:
    """Yields a function that names a process group, which dies if tmac is killed within the block. The shell learns of
    that from the end of its input."""
    script = "read group && { read is_over || kill -KILL -$group; }"
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, bufsize=0, **quiet) as shell:
        pipe = shell.stdin
        assert pipe
        try:
            yield lambda group: pipe.write(b"%d\n" % group)
        finally:
            shell.kill()


def run_process(
    command: Sequence[str],
    timeout: float,
    *,
    environment: Mapping[str, str] | None = None,
    max_silence: float = math.inf,
    output_limit: int = OUTPUT_LIMIT,
    on_stdout: Listener | None = None,
    on_stderr: Listener | None = None,
    stdin: IO[bytes] | None = None,
) -> Outcome:
    with (
        _watchdog() as watch,
        subprocess.Popen(
            command,
            env=environment,
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process,
    ):
        try:
            watch(process.pid)
            return _collect(
                process,
                timeout,
                max_silence,
                output_limit,
                Output(on_stdout, output_limit),
                Output(on_stderr, output_limit),
            )
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
