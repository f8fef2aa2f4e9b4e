"""Reads the lines of kernels/programs/launch.c as they arrive."""

import re

from tmac_py.devices.process import Output


class Frames:
    def __init__(self, stdout: Output, stderr: Output) -> None:
        self.stdout, self.stderr, self._pending = stdout, stderr, b""
        self.pid = self.end = ""

    def feed(self, data: bytes) -> None:
        *lines, self._pending = (self._pending + data).split(b"\n")
        for line in lines:
            text = line.decode(errors="replace").strip()
            if found := re.fullmatch(r"@(out|err) ((?:[0-9a-f]{2})+)", text):
                (self.stdout if found[1] == "out" else self.stderr).add(bytes.fromhex(found[2]))
            elif found := re.fullmatch(r"@(pid|end) (\d+|time|output)", text):
                setattr(self, found[1], found[2])
            elif found := re.fullmatch(r"@slept (\d+)", text):
                warning = f"the device slept for {found[1]} s during this run. Plug it in, or keep its screen on."
                self.stderr.add(f"\ntmac: warning: {warning}\n".encode())
            elif text and text != "@alive":
                self.stderr.add(line + b"\n")
