"""Reads the lines of kernels/programs/launch.c as they arrive."""

import re
from dataclasses import replace

from tmac_py.devices.process import Outcome, Output, Stop


class LauncherOutput:
    def __init__(self, stdout: Output, stderr: Output) -> None:
        self.stdout, self.stderr, self._pending = stdout, stderr, b""
        self.pid = self.end = ""
        self.warnings: list[str] = []

    def _warn(self, text: str) -> None:
        self.warnings.append(text)
        self.stderr.add(f"\ntmac: warning: {text}.\n".encode())

    def feed(self, data: bytes) -> None:
        *lines, self._pending = (self._pending + data).split(b"\n")
        for line in lines:
            text = line.decode(errors="replace").strip()
            if found := re.fullmatch(r"@(out|err) ((?:[0-9a-f]{2})+)", text):
                (self.stdout if found[1] == "out" else self.stderr).add(bytes.fromhex(found[2]))
            elif found := re.fullmatch(r"@(pid|end) (\d+|time|output)", text):
                setattr(self, found[1], found[2])
            elif found := re.fullmatch(r"@slept (\d+)", text):
                self._warn(f"the device slept for {found[1]} s during this run. Plug it in, or keep its screen on")
            elif found := re.fullmatch(r"@granted (\S+) (\S+)", text):
                self._warn(f"the system granted cores {found[1]} in place of {found[2]}")
            elif text and text != "@alive":
                self.stderr.add(line + b"\n")

    def outcome(self, stop: Stop | None) -> Outcome:
        outcome = Outcome.of(None if stop else int(self.end), stop, bytes(self.stdout.data), bytes(self.stderr.data))
        return replace(outcome, warnings=tuple(self.warnings))
