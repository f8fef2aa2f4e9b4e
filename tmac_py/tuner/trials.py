"""A trial log as a table, for study."""

import math
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_text
from tmac_py.base.resources import TUNING, read_toml
from tmac_py.base.tabular import Record, Tabular
from tmac_py.devices.throttling import Throttling
from tmac_py.tuner.log import entries
from tmac_py.tuner.timer import Batch

MAX_LOG_MIB = 256
_SEARCH_STEP = re.compile(r"(?P<core>.+)/(?P<phase>decode|prefill|panels)\.(?P<shape>\w+)(?:/cpu\d+)?/(?P<step>\w+)")


@dataclass(frozen=True, repr=False)
class Trials(Tabular):
    """It shows the fastest candidate of each search's last step. The records have every trial."""

    path: Path
    rows: list[Record]

    def records(self) -> list[Record]:
        return self.rows

    def _title(self) -> str:
        return f"{len(self.rows)} trials in {self.path.name}; the fastest in the last step of each search:"

    def _shown(self) -> list[Record]:
        searches: dict[tuple[str, ...], list[Record]] = {}
        for row in self.rows:
            searches.setdefault((row["run"], row["core"], row["phase"], row["shape"]), []).append(row)
        last_steps = ([row for row in rows if row["step"] == rows[-1]["step"]] for rows in searches.values())
        best = (min(rows, key=lambda row: row["median_us"] or math.inf) for rows in last_steps)
        columns = ("run", "core_name", "phase", "shape", "schedule", "cpus", "median_us", "emulated")
        return [{key: row[key] for key in columns} for row in best]


def _rows(step: str, batch: Batch) -> list[Record]:
    """The step that chooses how many cores to use belongs to no one core."""
    found = _SEARCH_STEP.fullmatch(step)
    place = found.groupdict() if found else {"core": "all", "phase": "decode", "shape": step.partition("/")[2]}
    name = read_toml(TUNING / "cores.toml").get(place["core"].rpartition("-")[0], {}).get("name", place["core"])
    return [
        {
            "core_name": name,
            **{"step": "cores", **place},
            "schedule": text.partition("@")[0],
            "cpus": text.partition("@")[2],
            "status": trial.status,
            "rounds": len(trial.nanoseconds),
            "median_us": trial.median / 1000 if math.isfinite(trial.median) else None,
            "emulated": batch.is_emulated,
            "throttled": batch.was_throttled,
            **asdict(batch.vitals or Throttling()),
        }
        for text, trial in batch.trials.items()
    ]


def read_trials(path: str | Path) -> Trials:
    """The `.trials.jsonl` that `tmac tune` writes beside its kcfg. Runs are numbered from 1."""
    path, rows = Path(path).expanduser(), []
    numbers: dict[str, int] = {}
    latest = 0
    for run, step, batch in entries(read_text(path, MAX_LOG_MIB).splitlines(), path):
        if batch is None:
            numbers.pop(run, None)
            continue
        if run not in numbers:
            numbers[run] = latest = latest + 1
        rows += [{"run": numbers[run], **row} for row in _rows(step, batch)]
    if not rows:
        raise InputError(f"{path} holds no trials", "Give the .trials.jsonl file that `tmac tune` wrote")
    return Trials(path, rows)
