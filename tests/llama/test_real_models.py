"""Real models on the kernels, against the same weights dequantized on llama.cpp's stock kernels."""

import json
from dataclasses import replace

import pytest

from tests.support import require, shared, tmac, tmac_error
from tests.support.logits import as_t_mac_wrote_it, mean_kl, predictions, rewritten
from tests.support.models import ENGLISH
from tests.support.packing import pack
from tests.support.stock import real_float16
from tmac_py.convert.options import PackOptions
from tmac_py.devices.local import Host
from tmac_py.formats.dequantized import write_dequantized
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import open_model
from tmac_py.model.argument import identify
from tmac_py.packing.runnable import runnable_model

MAX_KL = 0.005


@pytest.mark.parametrize("bits", [2, 4])
def test_logits_agree_and_wrong_tiling_shows(request, hub_model, tmp_path, bits):
    path = (
        request.getfixturevalue("real_2_bit")
        if bits == 2
        else runnable_model(identify(hub_model), None, PackOptions(bits=4)).path
    )
    # At 2 bits the divergence differs fourfold between windows, so its mean needs more of them.
    text, windows = (shared("data/wikitext-2/test.txt").read_text()[:40000], 8) if bits == 2 else (ENGLISH, 2)
    write_dequantized(open_model(path), tmp_path / "float.gguf")
    _, expected, stock_log = predictions(Host(), tmp_path / "float.gguf", text, 512, windows, flags=["--no-repack"])
    _, found, log = predictions(Host(), path, text, 512, windows)
    assert "210 of 210 INT_N tensors" in log and "INT_N" not in stock_log
    assert 0 < mean_kl(expected, found) <= MAX_KL

    wrong = rewritten(path, tmp_path / "wrong.gguf", layouts=lambda layout: replace(layout, kfactor=8))
    assert mean_kl(expected[:1], predictions(Host(), wrong, text, 512, 1)[1]) > 100 * MAX_KL


def test_a_file_of_t_macs_opens_with_its_own_tiling_and_with_no_other(hub_model, tmp_path):
    """It has no zero points, so only running it can tell."""
    tmac("quantize", hub_model, "--method", "rtn", "--grid", "symmetric", "--bits", 4, "-o", tmp_path / "checkpoint")
    packed, _ = pack(tmp_path / "checkpoint", no_check=True)
    old, kcfg = as_t_mac_wrote_it(packed.path, tmp_path / "old.gguf"), tmp_path / "kcfg.ini"
    *others, least = sorted(set(packed.layouts.values()), key=lambda layout: -layout.nbytes)
    kcfg.write_text(Kcfg.of_layouts([*others, least]).text())
    assert "warning" not in tmac("run", old, "--kcfg", kcfg, "-p", "a", "-n", 2).stderr
    kcfg.write_text(Kcfg.of_layouts([*others, replace(least, kfactor=8)]).text())  # which moves no scale
    assert "was converted with others" in tmac_error("run", old, "--kcfg", kcfg, "-p", "a", status=1)
    assert "was converted with others" in tmac("doctor", old, kcfg, status=1).stdout
    assert "was converted with others" in tmac_error("pack", old, "--kcfg", kcfg, "-o", tmp_path / "new.gguf", status=1)


def test_a_model_that_rounding_has_ruined_is_refused(hub_model, tmp_path):
    for model in (hub_model, real_float16(hub_model, tmp_path)):
        assert "makes nonsense of plain English" in tmac_error("run", model, "--bits", 2, "-p", "Hello")


def test_an_answer_is_whole_or_says_that_it_is_not(real_q4_0):
    """It is sampled, as so small a model's greedy text often goes round in circles."""
    question = [
        real_q4_0,
        "-p",
        "Explain how a bicycle works, in two paragraphs.",
        "--temp",
        0.8,
        "--seed",
        1,
        "--json",
    ]
    whole, cut = (tmac("run", *question, *flags) for flags in ([], ["-n", 128]))
    assert [json.loads(x.stdout)["finish_reason"] for x in (whole, cut)] == ["stop", "length"]
    assert ["was cut off" in x.stderr for x in (whole, cut)] == [False, True]


@pytest.mark.parametrize(
    ("device", "isa"), [("host", None), ("qemu:cortex-a53", "neon"), ("qemu:cortex-a76", "neon-dotprod")]
)
def test_the_2_bit_checkpoint_runs(real_2_bit, device, isa):
    require("qemu-aarch64")
    prompt = ["--raw", "-p", "<|im_start|> He was born in 1950 and moved to New", "-n", 2]
    result = json.loads(tmac("run", real_2_bit, "--device", device, *prompt, "--json").stdout)
    assert result["text"] == "York." and result["int_n_tensors"] == 210
    assert (result["isa"], result["emulated"]) == ((isa, True) if isa else (result["isa"], False))
