"""Any GGUF's score, and the comparison with llama.cpp's types."""

import json

import pytest

from tests.support import tmac, tmac_error
from tests.support.families import gptq_model
from tests.support.models import ENGLISH
from tests.support.packing import pack
from tests.support.quantizing import run, score
from tmac_py import TmacError, research
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.model_file import open_gguf
from tmac_py.llama.stock_quantizer import float16_file

SMALL = {"context": 64, "windows": 32, "calibration_windows": 4, "rounds": 1}


@pytest.fixture(scope="module")
def comparison(trained, tmp_path_factory):
    folder, text = run(trained, tmp_path_factory.mktemp("ours") / "out", method="rtn"), trained / "text.txt"
    return folder, research.compare(trained, text, {"$x^$": folder}, calibration=text, types=["q4_0", "Q8_0"], **SMALL)


def test_each_row_is_that_files_own_score_and_size(trained, comparison):
    folder, found = comparison
    ours, q4_0, q8_0 = rows = found.records()
    assert [(row["label"], row["runtime"]) for row in rows] == [
        ("$x^$", "tmac"),
        ("Q4_0", "llama.cpp"),
        ("Q8_0", "llama.cpp"),
    ]
    assert ours["kl_divergence"] == pytest.approx(score(trained, folder).total.kl_divergence, rel=0.05)
    assert ours["kl_divergence"] > q4_0["kl_divergence"] > q8_0["kl_divergence"] > 0
    assert all(row["size_mib"] * 2**20 == row["file"].stat().st_size and row["tokens_per_second"] > 0 for row in rows)
    assert open_gguf(q4_0["file"]).container.get("quantize.imatrix.chunks_count") == 4


def test_every_point_is_labelled_and_no_label_covers_another(comparison):
    rows = [row | {"label": f"{row['label']} {x}"} for row in comparison[1].rows for x in "ab"]
    for axes in research.Comparison(rows=rows, float_perplexity=1, threads=1).plot().axes:
        labels = [text for text in axes.texts if text.get_text()]
        assert [(x.get_text(), x.xy[1]) for x in labels] == [(x["label"], max(x["kl_divergence"], 1e-5)) for x in rows]
        boxes = [label.get_window_extent() for label in labels]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_the_command_scores_stock_files(trained, comparison, tmp_path):
    floats, row = float16_file(Checkpoint(trained)), comparison[1].rows[1]
    assert score(trained, floats, base=trained).total.kl_divergence < 1e-5
    assert score(trained, floats).perplexity == pytest.approx(comparison[1].float_perplexity, rel=0.02)
    arguments = "--text", trained / "text.txt", "--context", 64
    found = json.loads(tmac("eval", row["file"], "--base", trained, *arguments, "--json").stdout)
    assert found["total"]["kl_divergence"] == pytest.approx(row["kl_divergence"]) and "own kernels" in found["ran_on"]
    assert score(trained, row["file"], base=floats).total.kl_divergence == pytest.approx(row["kl_divergence"], rel=0.1)
    (tmp_path / "cut.gguf").write_bytes(floats.read_bytes()[:-100])
    assert "truncated" in tmac_error("eval", tmp_path / "cut.gguf", *arguments)


def test_int_n_that_torch_cannot_read_runs_in_llama_cpp(tmp_path):
    source = gptq_model(tmp_path / "model", "granite")
    (tmp_path / "text.txt").write_text(ENGLISH)
    found = score(
        tmp_path, pack(tmp_path / "model", embedding_type="f16", output_type="f16")[0].path, base=source, windows=2
    )
    assert 0 < found.total.kl_divergence < 0.01 and "generated kernels" in found.ran_on


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"calibration": None}, "need an importance matrix"),
        ({"types": []}, "nothing to compare"),
        ({"types": ["--help"]}, "is no type"),
        ({"types": ["Q9"]}, "Quantizing to Q9 failed"),
        ({"models": ["w2"]}, "no labels"),
    ],
)
def test_bad_choices(trained, options, cause):
    with pytest.raises(TmacError, match=cause):
        research.compare(trained, trained / "text.txt", **{"calibration": trained / "text.txt"} | SMALL | options)
