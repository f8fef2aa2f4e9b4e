"""What the tests share: small models, stand-in devices and ways to call tmac."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import fork_server

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_IMPORT_TORCH = {"pack", "quantize", "eval", "compare"}


def unavailable(reason):
    """CI installs every tool, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*tools):
    for tool in tools:
        if not shutil.which(tool, path=f"{os.environ['PATH']}:/usr/sbin"):
            unavailable(f"{tool} is not installed")


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"other projects' data is not beside the checkout: shared/{path}")
    return SHARED / path


def shared_files(pattern):
    """For `parametrize`."""
    absent = pytest.param(None, marks=pytest.mark.skip(reason=f"other projects' data is absent: shared/{pattern}"))
    return [pytest.param(path, id=path.stem) for path in sorted(SHARED.glob(pattern))] or [absent]


def tmac_command(*arguments):
    return [sys.executable, "-m", "tmac_py", *map(str, arguments)]


def tmac(*arguments, status=0, env=None, cwd=None):
    """With `env`, even an empty one, the command always starts afresh as a user's does."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **{key: str(value) for key, value in (env or {}).items()}}
    if env is None and _IMPORT_TORCH.intersection(arguments[:1]) and fork_server.ADDRESS in os.environ:
        result = fork_server.run("tmac_py", *arguments, env=environment, cwd=cwd)
    else:
        result = subprocess.run(tmac_command(*arguments), capture_output=True, text=True, env=environment, cwd=cwd)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stdout + result.stderr
    return result


def tmac_error(*arguments, status=2, **options):
    """The message, which must have a cause and a fix."""
    result = tmac(*arguments, status=status, **options)
    assert "tmac: error: " in result.stderr and "\nfix: " in result.stderr, result.stderr
    return result.stderr


def compile_c(source, output, target, *flags):
    from tmac_py.compiler.toolchain import run_zig

    run_zig(["cc", "-target", target, "-O1", "-g0", source, *flags, "-o", output], output.parent)
    return output
