"""`--rounding stock`, held against llama.cpp's own quantizer."""

import json
import shutil

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from tests.support import tmac, tmac_error
from tests.support.families import float_model
from tests.support.packing import pack
from tests.support.stock import as_float16, quantized
from tmac_py import TmacError
from tmac_py.convert import stock_types
from tmac_py.convert.options import PackOptions
from tmac_py.formats.container import stock_tensor
from tmac_py.formats.dequantized import write_stock
from tmac_py.formats.model_file import open_gguf
from tmac_py.llama_build.k_quants import link_library
from tmac_py.model.argument import identify
from tmac_py.packing.shapes import model_shapes
from tmac_py.witness import recording

STOCK = ("--rounding", "stock")


def matrices(model):
    return {x.name: (model.type_name(x), model.read(x).tobytes()) for x in model.container.tensors if len(x.shape) > 1}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Only its down_proj is too narrow for a K type."""
    folder = tmp_path_factory.mktemp("float") / "model"
    float_model(folder, "llama", hidden_size=256, intermediate_size=192, num_hidden_layers=1)
    return folder


@pytest.fixture(scope="module")
def packed(checkpoint):
    return pack(checkpoint, bits=4, rounding="stock")


@pytest.fixture(scope="module")
def float16(packed):
    """With heavy tails, as trained weights have."""

    def random(info):
        values = np.random.default_rng(info.offset).standard_t(4, info.shape).astype(np.float16) / 50
        return stock_tensor(info.name, info.shape, GGMLQuantizationType.F16, lambda: [values])

    model = packed[0]
    write_stock(
        model,
        path := model.path.with_name("F16.gguf"),
        [x.name for x in model.container.tensors if len(x.shape) > 1],
        random,
        "",
    )
    return path


@pytest.mark.parametrize(("bits", "kind"), [(2, "Q2_K"), (3, "Q3_K_S"), (4, "Q4_K_S")])
def test_the_weights_are_those_of_llama_quantize(float16, bits, kind):
    model, said = pack(float16, bits=bits, rounding="stock")
    ends, narrow = ("--output-tensor-type", "q6_k", "--token-embedding-type", "q6_k"), "blk.0.ffn_down.weight"
    expected = matrices(open_gguf(quantized(float16, kind, "--pure", *ends)))
    expected[narrow] = matrices(open_gguf(quantized(float16, "Q4_0")))[narrow]
    assert matrices(model) == expected and {found for found, _ in expected.values()} == {kind[:4], "Q4_0", "Q6_K"}
    assert (f"1 of 7 tensors, such as {narrow}" in said) == (bits < 4)


def test_the_library_links_for_a_mac(tmp_path):
    assert b"tmac_round_to_k_type" in link_library("aarch64-macos.13.0", tmp_path / "library.so").read_bytes()


def test_the_file_is_stock_and_has_a_witness(packed, tmp_path):
    model, _ = packed
    assert [key for key in model.container.metadata if key.startswith("tmac.")] == ["tmac.witness"]
    assert model.container.get("general.file_type") == 14  # Q4_K_S
    assert "agree with transformers" in tmac("validate", model.path, "-o", tmp_path, "-n", 2).stdout


@pytest.mark.parametrize(
    "family", ["granitemoe", "gpt2", "qwen3_5_text"], ids=["experts", "transposed", "moved columns"]
)
def test_agrees_with_transformers(family, tmp_path, monkeypatch):
    """Packing raises if not."""
    monkeypatch.setattr(recording, "_KEPT_WEIGHTS", 4096)
    wide = {"linear_num_value_heads": 8, "num_hidden_layers": 4} if family == "qwen3_5_text" else {"hidden_size": 256}
    float_model(tmp_path / "model", family, **wide)
    model, _ = pack(tmp_path / "model", bits=3, rounding="stock")
    name = {"granitemoe": "ffn_down_exps", "gpt2": "attn_qkv", "qwen3_5_text": "ssm_out"}[family]
    assert matrices(model)[f"blk.0.{name}.weight"][0] == "Q3_K"


@pytest.mark.parametrize(
    ("kind", "flipped", "raised"),
    [("Q4_K", 1, 0), ("Q4_K", 0, 255), ("Q6_K", 0, 255)],
    ids=["a layer is off", "a layer is NaN", "the embedding is NaN"],
)
def test_a_bad_rounding_is_refused(kind, flipped, raised, checkpoint, tmp_path, monkeypatch):
    rounding = stock_types.round_to_k_type

    def damaged(matrix, type_id):
        blocks = rounding(matrix, type_id)
        return blocks ^ flipped | raised if type_id == GGMLQuantizationType[kind] else blocks

    monkeypatch.setattr(stock_types, "round_to_k_type", damaged)
    with pytest.raises(TmacError, match="proj was rounded far" if kind == "Q4_K" else "weight lies far from"):
        pack(shutil.copytree(checkpoint, tmp_path / "in"), bits=4, rounding="stock")


def test_commands(float16, tmp_path):
    said = json.loads(tmac("pack", float16, "--bits", 4, *STOCK, "-o", tmp_path / "packed.gguf", "--json").stdout)
    assert said["kcfg"] is None and [x.name for x in tmp_path.iterdir()] == ["packed.gguf"]
    assert "Q4_K" in tmac("export", float16, "--bits", 4, *STOCK, "-o", tmp_path / "exported.gguf").stdout
    assert (tmp_path / "exported.gguf").read_bytes() == (tmp_path / "packed.gguf").read_bytes()


@pytest.mark.slow
def test_a_plain_4_bits_is_stock_in_every_command_but_pack(checkpoint, float16, tmp_path):
    def int_n_tensors(model, *flags):
        return json.loads(tmac("run", model, "--bits", *flags, "-p", "a", "-n", 1, "--json").stdout)["int_n_tensors"]

    assert int_n_tensors(checkpoint, 4) == int_n_tensors(float16, 4) == 0
    assert int_n_tensors(float16, 3) == int_n_tensors(float16, 4, "--group-size", 64) == 7
    assert int_n_tensors(float16, 4, "--rounding", "search") == 7
    tmac("pack", float16, "--bits", 4, "-o", packed := tmp_path / "packed.gguf")
    assert int_n_tensors(float16, 4, "--kcfg", packed.with_suffix(".kcfg.ini")) == 7
    assert int_n_tensors(as_float16(open_gguf(packed)), 4) == 7  # it lies on INT_N's grid

    tmac("tune", float16, "--bits", 4, "--budget", 0.001, "-o", kcfg := tmp_path / "kcfg.ini")
    assert "decode.m256_k256_q4_k" in kcfg.read_text() and "qgemm_lut" not in kcfg.read_text()
    assert "a stock GGUF" in tmac("validate", float16, "--bits", 4, "--kcfg", kcfg, "-n", 2, "-o", tmp_path).stdout
    tmac("deploy", float16, "--bits", 4, "--kcfg", kcfg, "--folder", tmp_path / "deployed")
    tmac("export", float16, "--bits", 4, "-o", tmp_path / "exported.gguf")
    (deployed,) = (tmp_path / "deployed").glob("*.gguf")
    assert deployed.read_bytes() == (tmp_path / "exported.gguf").read_bytes() and not open_gguf(deployed).layouts


@pytest.mark.parametrize(
    ("flags", "words"),
    [(("--bits", 1), "2 to 4 bits"), (("--bits", 4, "--group-size", 32), "groups of their own"), ((), "with --bits 4")],
)
def test_refusals(checkpoint, flags, words, tmp_path):
    assert words in tmac_error("pack", checkpoint, *STOCK, *flags, "-o", tmp_path / "out.gguf")


def test_a_preset_is_not_timed_as_int_n_instead():
    assert "--type" in tmac_error("bench", "llama-3.2-1b", "--bits", 4, *STOCK)


def test_bench_takes_the_shapes_of_the_stock_types(checkpoint):
    shapes = model_shapes(identify(checkpoint), None, PackOptions(bits=4, rounding="stock", no_check=True))
    assert shapes.layers == pack(checkpoint, bits=4, rounding="stock", no_check=True)[0].products and not shapes.tilings
