"""All that release 673d861 offered still works. Its record is never regenerated."""

import importlib
import json
import pickle
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.surface.describe import lines, surface

CHANGED = [
    *("/commands/run/-n", "/commands/run/--tokens"),
    *(f"/commands/quantize/--{flag}" for flag in ("method", "windows", "end-to-end-steps")),
    "/python/research/Training/()/end_to_end_steps",
    *(f"/python/research/quantize/{name}" for name in ("method", "windows")),
]
"""On purpose, each with its upgrade step in CHANGELOG.md."""


def by_path(texts):
    return {path: json.loads("{" + facts) for path, _, facts in (text.partition(" {") for text in texts)}


def is_kept(old, new):
    """Choices and ranges may widen, and what was required may become optional."""
    widened = {
        "choices": lambda: set(old["choices"]) <= set(new["choices"]),
        "min": lambda: new["min"] <= old["min"],
        "max": lambda: new["max"] >= old["max"],
        "required": lambda: not new["required"],
    }
    return all(old[key] == new[key] or (key in widened and widened[key]()) for key in old)


def test_every_command_flag_name_and_argument():
    old, new = by_path(Path(__file__).with_name("673d861.txt").read_text().splitlines()), by_path(lines(surface()))
    assert [path for path in old if path not in new or not is_kept(old[path], new[path])] == CHANGED
    old_parents = {path.rpartition("/")[0] for path in old}
    added = {path: facts for path, facts in new.items() if path not in old and path.rpartition("/")[0] in old_parents}
    assert [path for path, facts in added.items() if facts.get("required")] == []


def test_a_pickled_weight():
    weight = pickle.loads(Path(__file__).with_name("weight-673d861.pickle").read_bytes())
    assert weight.dequantize().tolist() == [[-1.0, -0.5, 0.0, 0.5]]


@pytest.mark.parametrize("name", ["intn", "reference", "research", "pytest_plugin"])
def test_public_modules_can_be_imported_by_name(name):
    assert importlib.import_module(f"tmac_py.{name}").__all__


def test_at_most_five_modules_lie_outside_the_layers_packages():
    assert len(list((ROOT / "tmac_py").glob("*.py"))) <= 5
