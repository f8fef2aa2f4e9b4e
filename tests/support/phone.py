"""Runs a command, or else your shell, with the stand-in phone attached as `--device android`.

    python -m tests.support.phone tmac devices

The phone and its adb server are private to that command, and are gone when it ends.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.machine import Machine
from tests.support.servers import OTHER_PHONES, AdbServer


def run_with_phone(command):
    for name in OTHER_PHONES:
        os.environ.pop(name, None)
    with (
        tempfile.TemporaryDirectory(prefix="tmac-phone-") as folder,
        closing(Machine(Path(folder, "phone"))) as machine,
        closing(AdbServer(folder)) as server,
    ):
        server.attach(machine)
        return subprocess.run(command, env=os.environ | server.environment).returncode


if __name__ == "__main__":
    try:
        sys.exit(run_with_phone(sys.argv[1:] or [os.environ.get("SHELL", "sh")]))
    except (pytest.skip.Exception, pytest.fail.Exception, FileNotFoundError) as error:
        sys.exit(f"{error}. docs/development.md lists what the stand-in phone needs.")
    except KeyboardInterrupt:
        sys.exit(130)
