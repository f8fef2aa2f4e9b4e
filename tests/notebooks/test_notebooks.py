"""Each notebook runs from top to bottom, with small values in place of its parameters."""

import os
import re
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT

pytestmark = pytest.mark.slow

NOTEBOOKS = ROOT / "notebooks"


@pytest.fixture
def outputs_of(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin{os.pathsep}{os.environ['PATH']}")

    def run(name, **parameters):
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
        for cell in notebook.cells:
            if "parameters" in cell.metadata.get("tags", ()):
                assert all(key in cell.source for key in parameters)
                cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
        NotebookClient(notebook, timeout=1800, resources={"metadata": {"path": tmp_path}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        text = "".join(output.get("text") or output.get("data", {}).get("text/html", "") for output in outputs)
        return text, sum("image/png" in output.get("data", {}) for output in outputs)

    return run


def test_they_are_stored_without_output():
    cells = {path.stem: nbformat.read(path, 4).cells for path in NOTEBOOKS.glob("*.ipynb")}
    assert cells.keys() == {"levels", "lookup", "quantizer", "tradeoff", "tuning"}
    assert not any(cell.get("outputs") for own in cells.values() for cell in own)


def test_lookup(outputs_of):
    text, pictures = outputs_of("lookup")
    assert pictures == 4 and "sdot" in text and "kernel, 16-bit tables" in text


def test_tradeoff(outputs_of, trained, tmp_path):
    small = {"CONTEXT": 64, "CALIBRATION_WINDOWS": 8, "RUNS": {"distill": [2]}, "ROUNDS": 1}
    text, pictures = outputs_of("tradeoff", MODEL=str(trained), **small)
    assert pictures == 1 and "A plan for 21 layers" in text and (tmp_path / "checkpoints/mixed-3-g64").is_dir()


def test_quantizer(outputs_of, trained, tmp_path):
    text, pictures = outputs_of("quantizer", MODEL=str(trained), CONTEXT=64)
    assert pictures == 1 and "mine" in text and (tmp_path / "checkpoints/weighted-fit.gguf").is_file()
    (cell,) = (
        x for x in nbformat.read(NOTEBOOKS / "quantizer.ipynb", 4).cells if "quantizer" in x.metadata.get("tags", ())
    )
    assert len(cell.source.splitlines()) < 30


def test_levels(outputs_of, trained, tmp_path):
    text, _ = outputs_of("levels", MODEL=str(trained), CONTEXT=64, BITS=2, GROUP_SIZE=32, ROUNDS=1)
    assert 0 < float(re.search(r"learnt: KL ([\d.]+)", text)[1]) < 0.1
    assert re.search(r"learnt: \d+ µs", text) and "format version: 3" in text
    assert (tmp_path / "checkpoints/learnt.gguf").is_file()


def test_tuning(outputs_of, square):
    text, pictures = outputs_of("tuning", MODEL=str(square), BUDGET_SECONDS=1200)
    assert pictures >= 3 and "trials in study.trials.jsonl" in text
