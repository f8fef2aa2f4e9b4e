"""What adb and ssh devices share: everything but the two ways of reaching a shell and copying a file."""

import hashlib
import math
import os
import posixpath
import re
import secrets
import shlex
import stat
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_file
from tmac_py.base.errors import Fault, TmacError
from tmac_py.base.manifest import MANIFEST, next_manifest
from tmac_py.base.permissions import is_public
from tmac_py.base.progress import note, working
from tmac_py.compiler.programs import helper_program
from tmac_py.devices import description_script
from tmac_py.devices.base import Command, Description, Device
from tmac_py.devices.environment import for_another_machine
from tmac_py.devices.launcher_output import LauncherOutput
from tmac_py.devices.process import NO_LIMIT, OUTPUT_LIMIT, Listener, Outcome, Output, Stop, run_process
from tmac_py.values.cpu import format_cpus, parse_cpus

TRANSFER_SECONDS = 3 * 3600
_HASH_SECONDS = 1800
_REMEMBERED_BYTES = 1 << 20  # smaller files are hashed every time
_MAX_SILENCE = 30  # seconds; the launcher reports every second
_MAX_COMMAND_BYTES = 3500  # an old adbd takes 4096 with its own words; longer commands travel as files
_HASHES = ("sha256", "sha1", "md5")  # old phones have only the last
_FREE_SPACE = "Free some space on the device; tmac's own files there are in {}"
_PUBLIC, _PRIVATE = "755", "700"


def _mode_for(file: Path) -> str:
    return _PUBLIC if file.stat().st_mode & stat.S_IROTH else _PRIVATE


class RemoteDevice(Device):
    @property
    @abstractmethod
    def folder(self) -> str:
        """The only place on the device that tmac writes to, but for what it deploys."""

    @abstractmethod
    def shell_command(self, script: str) -> list[str]: ...

    @abstractmethod
    def upload(self, file: Path, path: str) -> Outcome: ...

    @abstractmethod
    def link_fault(self, outcome: Outcome) -> Fault:
        """Why a command of the transport's did not come back."""

    def awake(self) -> AbstractContextManager[None]:
        """Keeps the device from sleeping for the length of the block."""
        return nullcontext()

    def is_asleep(self) -> bool:
        return False

    def shell(self, script: str, timeout: float = 120) -> tuple[int, str]:
        """The script prints markers around its output and status, since an old adbd hides the status."""
        wrapped = f"echo @tmac-begin; ({script}\n) 2>&1 </dev/null; s=$?; echo; echo @tmac-status $s"
        outcome = run_process(self.shell_command(wrapped), timeout)
        found = re.search(r"@tmac-begin\n(.*)\n@tmac-status (\d+)", re.sub("\r+\n", "\n", outcome.text), re.DOTALL)
        if not found:
            raise self.link_fault(outcome)
        return int(found[2]), found[1]

    def describe(self) -> Description:
        return description_script.parse_description(self.shell(description_script.SCRIPT)[1])

    @cached_property
    def _hash(self) -> str:
        found = self.shell("; ".join(f"{name}sum /dev/null >/dev/null && echo @{name}" for name in _HASHES))[1]
        for name in _HASHES:
            if f"@{name}" in found:
                return name
        raise Fault("unsupported-device", f"{self.name} has no sha256sum or md5sum", "Use Android 6 or later")

    def _local_hash(self, file: Path) -> str:
        if self._hash == "sha256":
            return digest_file(file)
        with file.open("rb") as content:
            return hashlib.file_digest(content, self._hash).hexdigest()

    def _remote_hash(self, path: str) -> str:
        return (self.shell(f"{self._hash}sum < {shlex.quote(path)}", _HASH_SECONDS)[1].split() or [""])[0]

    def _has_file(self, path: str) -> bool:
        return self.shell(f"[ -f {shlex.quote(path)} ]")[0] == 0

    def _free_bytes(self, folder: str) -> float:
        counts = self.shell(f"stat -f -c '%a %S' {shlex.quote(folder)}")[1].split()
        return math.prod(map(int, counts)) if len(counts) == 2 and all(map(str.isdecimal, counts)) else math.inf

    def _make_room(self, file: Path, path: str) -> None:
        """The earlier version goes first only if both do not fit, because another run may be about to open it."""
        folder, size = posixpath.dirname(path), file.stat().st_size
        if size > self._free_bytes(folder):
            self.shell(f"rm -f {shlex.quote(path)}")
            if size > (free := self._free_bytes(folder)):
                cause = f"The disk of {self.name} is full: {file.name} needs {size:,} bytes, and {free:,} are free"
                raise Fault("disk-full", cause, _FREE_SPACE.format(self.folder))

    def _require(self, succeeded: bool, output: str, action: str) -> None:
        if "No space left" in output or "quota exceeded" in output:
            raise Fault("disk-full", f"The disk of {self.name} is full", _FREE_SPACE.format(self.folder))
        if not succeeded:
            cause = f"Cannot {action} on {self.name}: {output.strip()[-300:]}"
            raise Fault("push-failed", cause, f"Check that {self.folder} can be written to")

    def _receipt(self, file: Path, path: str) -> str | None:
        """The cache entry which says that the device's copy, as it is now, has been found to have these contents."""
        if file.stat().st_size < _REMEMBERED_BYTES:
            return None
        status, stats = self.shell(f"stat -L -c '%s %i %y' {shlex.quote(path)}")
        return None if status else f"pushes/{digest(self.identity, path, stats, digest_file(file))}"

    def _push(self, file: Path) -> str:
        file = file.absolute()
        path = f"{self.folder}/{digest(str(file.parent))}/{file.name}"
        sender = cache.entry(f"pushes/{digest(self.name)}", lambda x: (x / "name").write_text(secrets.token_hex(8)))
        with cache.locked(sender):
            receipt = self._receipt(file, path)
            if not (receipt and (cache.root() / receipt).is_dir()):
                with self.awake(), working(f"Bringing {file.name} to {self.name}"):
                    expected = self._local_hash(file)
                    if self._remote_hash(path) != expected:
                        self._copy(file, path, expected, (sender / "name").read_text())
                        receipt = self._receipt(file, path)
            if receipt:
                cache.entry(receipt, lambda _: None)
        if _mode_for(file) == _PRIVATE:  # it may have been public when it was pushed
            self.shell(f"chmod {_PRIVATE} {shlex.quote(path)}")
        return path

    def _copy(self, file: Path, path: str, expected: str, sender: str) -> None:
        """The partial file is named after this cache, whose pushes hold a lock, so a leftover one is safe to remove."""
        folder, quote = posixpath.dirname(path), shlex.quote
        partial = f"{folder}/.{digest(file.name, sender)}.partial"
        closing = "" if is_public(file) else f" && chmod {_PRIVATE} {quote(folder)}"  # adbd widens what it receives
        status, output = self.shell(f"mkdir -p {quote(folder)} && rm -f {quote(partial)}{closing}")
        self._require(status == 0, output, f"create {folder}")
        self._make_room(file, path)
        if file.stat().st_size > 50 << 20:
            note(f"Copying {file.name} ({file.stat().st_size >> 20} MiB) to {self.name}")
        try:
            sent = self.upload(file, partial)
            arrived = self._remote_hash(partial)  # first, because it tells a lost link from a failed copy
            self._require(sent.status == 0, sent.text + sent.log, f"write {file.name}")
            if arrived != expected:
                size = self.shell(f"wc -c < {quote(partial)}")[1].strip()
                raise Fault(
                    "truncated-push",
                    f"{file.name} arrived truncated or damaged ({size} of {file.stat().st_size} bytes, wrong hash)",
                    "Check the cable or the network, and run the command again",
                )
            status, output = self.shell(
                f"chmod {_mode_for(file)} {quote(partial)} && mv {quote(partial)} {quote(path)}"
            )
            self._require(status == 0, output, f"rename {file.name}")
        except BaseException:
            self.discard([partial])
            raise

    def push(self, files: Sequence[Path]) -> list[str]:
        return [self._push(file) for file in files]

    def _next_manifest(self, files: Mapping[str, Path], folder: str) -> str:
        with self.awake(), working(f"Reading {folder}"):
            paths = {name: f"{folder}/{name}" for name in files}
            present = {x: self._remote_hash(path) for x, path in paths.items() if self._has_file(path)}
        manifest = self.shell(f"cat {shlex.quote(f'{folder}/{MANIFEST}')} 2>/dev/null")[1]
        return next_manifest(manifest, folder, present, {name: self._local_hash(x) for name, x in files.items()})

    def _install(self, file: Path, folder: str, name: str) -> None:
        """A pushed copy moves there and leaves a link behind, so that a model takes its room only once."""
        pushed, final, partial = map(shlex.quote, (self._push(file), f"{folder}/{name}", f"{folder}/.{name}.partial"))
        with self.awake(), working(f"Installing {name}"):
            status, said = self.shell(
                f"[ {pushed} -ef {final} ] && exit 0\numask 077\n"
                f"if [ -L {pushed} ]; then cp {pushed} {partial}; else mv {pushed} {partial}; fi &&\n"
                f"chmod {_mode_for(file)} {partial} && mv {partial} {final} && ln -sf {final} {pushed} ||\n"
                f"{{ rm -f {partial}; exit 1; }}",
                _HASH_SECONDS,
            )
        self._require(status == 0, said, f"write {name} in {folder}")

    def install(self, files: Mapping[str, Path], folder: str) -> None:
        status, output = self.shell(f"mkdir -p {shlex.quote(folder)} && cd {shlex.quote(folder)} && pwd")
        self._require(status == 0, output, f"create {folder}")
        with TemporaryDirectory(prefix="tmac-") as scratch:
            (manifest := Path(scratch, MANIFEST)).write_text(self._next_manifest(files, output.strip()), "utf-8")
            for name, file in {MANIFEST: manifest, **files}.items():
                self._install(file, output.strip(), name)

    def discard(self, paths: Sequence[str]) -> None:
        with suppress(TmacError):
            self.shell(f"rm -f {shlex.join(paths)}; rmdir {shlex.quote(posixpath.dirname(paths[0]))}", 20)

    def has_library(self, name: str) -> bool:
        folders = (
            "/system/lib64 /apex/*/lib64 /vendor/lib64 /lib /lib64 /lib/*-linux-* /usr/lib /usr/lib64 /usr/local/lib"
        )
        if "/" in name:
            return self.shell(f"[ -e {shlex.quote(name)} ]")[0] == 0
        return self.shell(f"for d in {folders}; do [ -e $d/{shlex.quote(name)} ] && exit 0; done; exit 1")[0] == 0

    @cached_property
    def _launcher(self) -> str:
        return self._push(helper_program("launch", self.description.isa.arch))

    def _wake_cores(self) -> Sequence[int]:
        program = self._push(helper_program("cores", self.description.isa.arch))
        with self.awake():
            status, output = self.shell(shlex.join([program, format_cpus(self.description.cpu.cpus)]))
        if status:
            cause = f"tmac's programs do not run on {self.name}: {output.strip()[-300:]}"
            raise Fault("cannot-execute", cause, f"Check that files in {self.folder} may be executed")
        return parse_cpus(output.strip()) or ()

    def run(self, command: Command, on_stdout: Listener | None = None, on_stderr: Listener | None = None) -> Outcome:
        limit = NO_LIMIT if command.is_endless else OUTPUT_LIMIT
        settings = [command.timeout, limit, format_cpus(command.cpus) or "all", int(command.takes_input)]
        variables = [f"{name}={value}" for name, value in {**for_another_machine(), **command.environment}.items()]
        script = shlex.join([self._launcher, *map(str, settings), *variables, "--", *command.arguments])
        output = LauncherOutput(Output(on_stdout, limit), Output(on_stderr, limit))
        if len(script.encode(errors="surrogateescape")) <= _MAX_COMMAND_BYTES:
            return self._launch(script, command, output)
        with self.holding({"command.sh": os.fsencode(f"exec {script}")}) as paths:
            return self._launch(f"sh {shlex.quote(paths['command.sh'])}", command, output)

    def _launch(self, script: str, command: Command, output: LauncherOutput) -> Outcome:
        try:
            with self.awake():
                run_process(
                    self.shell_command(f"{script} 2>&1 || echo @end $?"),
                    command.timeout + 60,
                    max_silence=_MAX_SILENCE,
                    output_limit=NO_LIMIT if command.is_endless else 8 * OUTPUT_LIMIT,
                    on_stdout=output.feed,
                    stdin=command.stdin,
                )
        finally:
            if output.pid and not output.end:
                # The launcher ends by itself once it finds the link closed; this is only quicker.
                with suppress(TmacError):
                    self.shell(f"grep -q tmac-launch /proc/{output.pid}/cmdline && kill {output.pid}", 5)
        stop = {"": Stop.LINK_LOST, "time": Stop.TIME_LIMIT, "output": Stop.OUTPUT_LIMIT}.get(output.end)
        if stop is Stop.LINK_LOST and self.is_asleep():
            stop = Stop.ASLEEP
        return output.outcome(stop)
