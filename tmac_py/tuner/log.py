"""The trial log: a line of JSON for each batch as it ends, from which an unfinished run resumes."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from filelock import lock_descriptor

from tmac_py.base.errors import InputError
from tmac_py.devices.throttling import Throttling
from tmac_py.timing.harness import Trial
from tmac_py.tuner.timer import Batch

VERSION = 1


def _entry(record: dict[str, Any]) -> tuple[str, str, Batch | None]:
    if record.get("finished"):
        return str(record["run"]), "", None
    trials = {text: Trial(str(x["status"]), list(map(int, x["nanoseconds"]))) for text, x in record["trials"].items()}
    vitals = Throttling(**record["vitals"]) if record.get("vitals") else None
    return (
        str(record["run"]),
        str(record["step"]),
        Batch(trials, record["is_emulated"], record["was_throttled"], vitals),
    )


def entries(lines: Iterable[str | bytes], path: Path) -> Iterator[tuple[str, str, Batch | None]]:
    """The run, the step and the batch of each line. The line that ends a run has no batch."""
    for line in lines:
        try:
            record = json.loads(line)
            entry = _entry(record) if record["version"] == VERSION else None
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
            continue  # a line that a crash cut short is simply measured again
        if entry is None:
            raise InputError(f"The trial log {path} has version {record['version']}", "Upgrade tmac, or move it away")
        yield entry


class TrialLog:
    """`run` identifies the device and the kernels. Records of other runs stay in the file, and are never used."""

    def __init__(self, file: IO[bytes], path: Path, run: str) -> None:
        self._file, self._run = file, run
        self.earlier: dict[str, Batch] = {}
        file.seek(0)
        content = file.read()
        for own_run, step, batch in entries(content.splitlines(), path):
            if own_run == run and batch:
                self.earlier[step] = batch
            elif own_run == run:
                self.earlier.clear()
        if content and not content.endswith(b"\n"):
            file.write(b"\n")

    def _append(self, record: dict[str, Any]) -> None:
        self._file.write(json.dumps({"version": VERSION, "run": self._run, **record}).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def find(self, step: str, candidates: list[str]) -> Batch | None:
        batch = self.earlier.get(step)
        return batch if batch and set(batch.trials) == set(candidates) else None

    def recall_or(self, step: str, candidates: list[str], measure: Callable[[], Batch]) -> Batch:
        if batch := self.find(step, candidates):
            return batch
        batch = measure()
        if any(trial.status != "unpinned" for trial in batch.trials.values()):  # a parked core may come back
            self._append({"step": step, **asdict(batch)})
        return batch

    def finish(self) -> None:
        """The next run measures afresh."""
        self._append({"finished": True})


@contextmanager
def open_log(path: Path, run: str) -> Iterator[TrialLog]:
    with path.open("a+b") as file:
        if not lock_descriptor(file.fileno(), blocking=False):
            raise InputError(f"Another `tmac tune` is using {path}", "Give each one its own output with -o")
        yield TrialLog(file, path, run)
