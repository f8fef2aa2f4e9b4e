"""Real models on the kernels, against the same weights dequantized on llama.cpp's stock kernels."""

import json
from dataclasses import replace

import pytest

from tests.support import require, shared, tmac
from tests.support.logits import mean_kl, predictions, rewritten
from tests.support.models import ENGLISH
from tmac_py.devices.local import Host
from tmac_py.formats.dequantized import write_dequantized
from tmac_py.formats.model_file import open_model
from tmac_py.model.resolve import runnable_model
from tmac_py.packing.options import PackOptions

MAX_KL = 0.005


@pytest.mark.parametrize("bits", [2, 4])
def test_logits_agree_and_wrong_tiling_shows(request, hub_model, tmp_path, bits):
    path = (
        request.getfixturevalue("real_2_bit")
        if bits == 2
        else runnable_model(hub_model, None, PackOptions(bits=4)).path
    )
    # At 2 bits the divergence differs fourfold between windows, so its mean needs more of them.
    text, windows = (shared("data/wikitext-2/test.txt").read_text()[:40000], 8) if bits == 2 else (ENGLISH, 2)
    write_dequantized(open_model(path), tmp_path / "float.gguf")
    _, expected, stock_log = predictions(Host(), tmp_path / "float.gguf", text, 512, windows)
    _, found, log = predictions(Host(), path, text, 512, windows)
    assert "210 of 210 INT_N tensors" in log and "INT_N" not in stock_log
    assert 0 < mean_kl(expected, found) <= MAX_KL

    wrong = rewritten(path, tmp_path / "wrong.gguf", layouts=lambda layout: replace(layout, kfactor=8))
    assert mean_kl(expected[:1], predictions(Host(), wrong, text, 512, 1)[1]) > 100 * MAX_KL


def test_the_readmes_first_command(hub_model):
    result = tmac("run", hub_model, "--bits", 4, "-p", "What is the capital of France?")
    assert "Paris" in result.stdout and "tmac" not in result.stdout and "210 of 210" in result.stderr


@pytest.mark.parametrize(
    ("device", "isa"), [("host", None), ("qemu:cortex-a53", "neon"), ("qemu:cortex-a76", "neon-dotprod")]
)
def test_the_2_bit_checkpoint_runs(real_2_bit, device, isa):
    require("qemu-aarch64")
    prompt = ["--raw", "-p", "<|im_start|> He was born in 1950 and moved to New", "-n", 2]
    result = json.loads(tmac("run", real_2_bit, "--device", device, *prompt, "--json").stdout)
    assert result["text"] == "York." and result["int_n_tensors"] == 210
    assert (result["isa"], result["emulated"]) == ((isa, True) if isa else (result["isa"], False))
