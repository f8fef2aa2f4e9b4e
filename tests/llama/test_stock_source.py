"""Stock Q2_0 files on the kernels, unconverted. With --no-repack the same file runs on ggml's own kernels."""

import json
import platform
import subprocess

import numpy as np
import pytest

from tests.support import q2_0, require, tmac, tmac_error
from tests.support.logits import mean_kl, predictions
from tests.support.models import ENGLISH, tiny_model
from tests.support.programs import llama_programs
from tmac_py.base.files import sha256
from tmac_py.devices.local import Host
from tmac_py.formats.model_file import open_gguf
from tmac_py.native.host import host_isa


@pytest.fixture(scope="module")
def int_n(tmp_path_factory):
    """Its 403 tokens give the output layer a last tile that is not full."""
    folder = tmp_path_factory.mktemp("q2_0")
    tiny_model(folder / "checkpoint", sym=True, vocab_size=403)
    tmac("pack", folder / "checkpoint", "-o", folder / "int_n.gguf")
    return folder / "int_n.gguf"


@pytest.fixture(scope="module")
def stock(int_n):
    return q2_0.write_model(int_n, int_n.with_name("stock.gguf"))


@pytest.mark.parametrize("without", [[], ["output.weight"]], ids=["own output", "tied output"])
def test_logits_agree_with_ggmls_kernels(int_n, tmp_path, isa_and_device, without):
    isa, device = isa_and_device
    if isa.arch == "x86_64" != platform.machine():
        isa, device = host_isa(), Host()
    factor = 0.2 if without else 1  # or else the tied model is certain that each token repeats
    model = q2_0.write_model(int_n, tmp_path / "all.gguf", ["token_embd.weight", "output.weight"], without, factor)
    _, expected, stock_log = predictions(Host(), model, ENGLISH, flags=["--no-repack"])
    _, found, log = predictions(device, model, ENGLISH, isa=isa)
    assert f"15 of 15 Q2_0 tensors are on the lookup-table kernels ({isa.name}," in log
    assert "lookup-table" not in stock_log
    assert not np.array_equal(expected, found) and abs(mean_kl(expected, found)) <= 0.01


def test_both_sources_of_the_same_weights_give_the_same_bits(int_n, stock):
    np.testing.assert_array_equal(predictions(Host(), stock, ENGLISH)[1], predictions(Host(), int_n, ENGLISH)[1])


@pytest.mark.parametrize("device", ["host", "qemu:cortex-a53"])
def test_it_answers_through_tmac_run(int_n, stock, device):
    require("qemu-aarch64")
    before = sha256(stock)
    found, expected = (
        json.loads(tmac("run", x, "--device", device, "-p", "a name", "-n", 8, "--json").stdout) for x in (stock, int_n)
    )
    assert found["text"] and found["text"] == expected["text"] and sha256(stock) == before
    assert (found["kernel_tensors"], found["int_n_tensors"], expected["kernel_tensors"]) == (14, 0, 14)


def test_the_other_commands_take_it_or_say_why_not(stock, tmp_path):
    assert json.loads(tmac("inspect", stock, "--json").stdout)["kernel_tensors"] == 14
    assert "14 of 14 tensors" in tmac("validate", stock, "-o", tmp_path).stdout
    assert "14 with 16-bit tables" in tmac("run", stock, "-p", "a", "-n", 2, "--table-bits", 16).stderr
    tmac("tune", stock, "--budget", 0.001, "-o", tmp_path / "kcfg.ini")
    assert "14 with tuned schedules" in tmac("run", stock, "-p", "a", "-n", 2, "--kcfg", tmp_path / "kcfg.ini").stderr
    (row,) = json.loads(tmac("bench", stock, "--whole-model", "--tokens", 1, "--rounds", 1, "-t", 1, "--json").stdout)
    assert row["bits"] == 2 and row["baseline"] == "q4_0"
    for command in ("pack", "export"):
        assert "holds no INT_N tensors" in tmac_error(command, stock, "-o", tmp_path / "out.gguf")
    assert "already packed" in tmac_error("run", stock, "-p", "a", "--bits", 4)


def test_the_reference_of_validation_stays_off_the_kernels(stock, tmp_path):
    (tmp_path / "text").write_text("a")
    command = [llama_programs() / "tmac-score", stock, tmp_path / "text", tmp_path / "text", "1", "1"]
    assert "lookup-table" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr


def test_damage_is_named(stock, tmp_path):
    content, damaged = bytearray(stock.read_bytes()), tmp_path / "damaged.gguf"
    damaged.write_bytes(content[:-40])
    assert "is truncated" in tmac_error("run", damaged, "-p", "a")
    info = next(info for info in open_gguf(stock).container.tensors if info.type_id == q2_0.TYPE_ID)
    content[info.offset : info.offset + 2] = np.float16(np.nan).tobytes()
    damaged.write_bytes(content)
    assert f"In {info.name}, a scale near row 0 is infinite or NaN" in tmac_error("run", damaged, "-p", "a", status=1)
