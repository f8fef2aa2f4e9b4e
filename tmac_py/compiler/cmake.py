"""Runs CMake and Ninja with zig as the compiler, logging to a file and showing progress."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import cmake
import ninja

from tmac_py.base.errors import ToolError
from tmac_py.base.files import write_if_changed
from tmac_py.base.progress import bar
from tmac_py.base.system import physical_memory
from tmac_py.compiler import toolchain

_MEMORY_PER_JOB = 1500 << 20  # the largest C++ files need over 1 GB each
# zig brings macOS's C library, and neither Apple's frameworks nor its tools.
_MACOS = {"CMAKE_SYSTEM_NAME": "Darwin", "CMAKE_OSX_SYSROOT": "", "CMAKE_INSTALL_NAME_TOOL": "true"}


def _job_count() -> int:
    return max(1, min(os.cpu_count() or 1, physical_memory() // _MEMORY_PER_JOB))


def _compiler_options(tree: Path, target: str) -> dict[str, str]:
    compiler = ["-target", target, "-w", *toolchain.LINK_FLAGS]  # CMake's probes link too, with no flags of their own
    tools = {"C_COMPILER": ["cc", *compiler], "CXX_COMPILER": ["c++", *compiler], "AR": ["ar"], "RANLIB": ["ranlib"]}
    options = {}
    for role, arguments in tools.items():
        wrapper = tree / "tools" / f"zig-{arguments[0]}"
        script = f'#!/bin/sh\nexec {shlex.join([str(toolchain.zig()), *arguments])} "$@"\n'
        write_if_changed(wrapper, script.encode(), 0o755)
        options[f"CMAKE_{role}"] = str(wrapper)
    if "macos" in target:
        options |= _MACOS
    return {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": target.split("-")[0],
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_LINK_DEPENDS_USE_LINKER": "OFF",
        "CMAKE_DISABLE_FIND_PACKAGE_Git": "ON",  # it would report whichever repository holds the cache
        "CMAKE_MAKE_PROGRAM": str(Path(ninja.BIN_DIR, "ninja")),
    } | options


def _run(command: Sequence[str], tree: Path, lock: int, description: str) -> None:
    log = tree / "build.log"
    with (
        log.open("w") as lines,
        bar(description, 0, unit="file") as progress,
        subprocess.Popen(
            command,
            env=toolchain.environment() | {"NINJA_STATUS": "[%f/%t] "},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            pass_fds=[lock],
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                lines.write(line)
                if step := re.match(r"\[(\d+)/(\d+)\] ", line):
                    progress.total = int(step[2])
                    progress.update(int(step[1]) - progress.done)
        except BaseException:
            process.send_signal(signal.SIGINT)  # Ninja then stops its compilers and removes half-written files
            process.wait()
            raise
    if process.returncode:
        errors = [line for line in log.read_text().splitlines() if re.search(r"\berror\b", line[:300], re.IGNORECASE)]
        raise ToolError(
            f"{description} failed: {errors[0][:400] if errors else f'status {process.returncode}'}",
            f"Read {log}. Running the command again resumes the build; deleting {tree} restarts it",
        )


def build(
    project: Path,
    tree: Path,
    lock: int,
    target: str,
    options: Mapping[str, str],
    goals: Sequence[str],
    description: str,
) -> Path:
    """Builds `goals` incrementally under `tree`, which the caller has locked, and returns the build folder."""
    folder, stamp = tree / "build", tree / "build/configured"
    options = {**_compiler_options(tree, target), **options}
    configure = [str(Path(cmake.CMAKE_BIN_DIR, "cmake")), "-G", "Ninja", "-S", str(project), "-B", str(folder)]
    configure += [f"-D{key}={value}" for key, value in options.items()]
    if not stamp.is_file():
        # An interrupted configuration can leave wrong answers in CMake's cache.
        (folder / "CMakeCache.txt").unlink(missing_ok=True)
        for probe in folder.glob("CMakeFiles/[0-9]*"):
            shutil.rmtree(probe)
    if not stamp.is_file() or stamp.read_text() != repr(configure):  # Ninja itself notices changed CMake files
        stamp.unlink(missing_ok=True)
        _run(configure, tree, lock, f"{description}: the C and C++ libraries")
        stamp.write_text(repr(configure))
    _run([options["CMAKE_MAKE_PROGRAM"], "-C", str(folder), f"-j{_job_count()}", *goals], tree, lock, description)
    return folder
