import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import shared_files
from tests.support.weights import gptq_tensors, pack_rows, random_weight, save_checkpoint, trained_weight
from tmac_py import TmacError, load_checkpoint
from tmac_py.base.errors import TruncatedModelError
from tmac_py.intn.tensor import pack_weight
from tmac_py.values.layout import Layout
from tmac_py.values.weights import QuantizedWeight

NAME = "model.layers.0.mlp.up_proj"
V2 = {"quant_method": "gptq", "checkpoint_format": "gptq_v2", "sym": False}


def one_layer(folder, tensors, settings, **options):
    return save_checkpoint(folder, tensors, {"quantization_config": settings}, **options)


def golden_checkpoint(folder, g, **settings):
    tensors = {
        f"{NAME}.{part}": np.ascontiguousarray(g[part])
        for part in ("qweight", "qzeros", "scales", "g_idx")
        if part in g
    }
    settings |= {
        key: g[key].item() for key in ("bits", "group_size", "sym", "desc_act", "checkpoint_format") if key in g
    }
    if g.get("quantizer"):
        settings["meta"] = {"quantizer": [g["quantizer"].item()]}
    return load_checkpoint(one_layer(folder, tensors, settings))


@pytest.mark.parametrize("path", shared_files("golden/gptq/*.npz"))
def test_decodes_what_the_producers_wrote(path, tmp_path):
    g = np.load(path)
    checkpoint = golden_checkpoint(tmp_path, g)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        weight = checkpoint[NAME]
    np.testing.assert_array_equal(weight.codes, g["codes"])
    np.testing.assert_array_equal(weight.dequantize(), g["weight"])
    assert any("AutoGPTQ overwrites" in str(warning.message) for warning in caught) == (not g["lossless"])


@pytest.mark.parametrize("path", shared_files("golden/convert/*.npz"))
def test_converts_to_t_macs_bytes(path, tmp_path):
    g = np.load(path)
    checkpoint = golden_checkpoint(tmp_path, g, checkpoint_format="gptq_v2")
    weight, heads = checkpoint[NAME], int(g["permute_heads"])
    order = np.arange(weight.shape[0]).reshape(heads, 2, -1).swapaxes(1, 2).ravel() if heads else slice(None)
    weight = QuantizedWeight(weight.codes[order], weight.scales[order], weight.zero_points[order], weight.bits)
    layout = Layout(checkpoint.info(NAME).for_kernels()[0], int(g["bm"]), int(g["kfactor"]))
    assert pack_weight(weight, layout).tobytes() == g["packed"].tobytes()


@given(
    st.sampled_from([2, 3, 4, 8]),
    st.sampled_from([32, 64, 128, 256]),
    st.booleans(),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_reads_back_any_layer(tmp_path_factory, bits, group_size, v1, shards, seed):
    weight = random_weight(np.random.default_rng(seed), 64, 256, bits, group_size)
    settings = V2 | ({"checkpoint_format": "gptq", "provider": "auto-round"} if v1 else {})
    checkpoint = load_checkpoint(
        one_layer(tmp_path_factory.mktemp("x"), gptq_tensors(NAME, weight, v1), settings, shards=shards)
    )
    assert list(checkpoint) == [NAME] and "lm_head" not in checkpoint
    np.testing.assert_array_equal(checkpoint[NAME].dequantize(), weight.dequantize())


@pytest.mark.parametrize(
    ("bits", "producer", "subtracted"),
    [
        (2, "gptqmodel:0.9.8", [0x55555555]),
        (4, ["optimum:1.23", "gptqmodel:2.2.0"], [0x11111111]),
        (3, ["gptqmodel:6.0.0"], [0x24924924, 0x92492492, 0x49249249]),
        (3, ["gptqmodel:7.3.4"], None),
    ],
)
def test_undoes_each_gptqmodel_version_of_v1(tmp_path, bits, producer, subtracted):
    weight = random_weight(np.random.default_rng(0), 32, 128, bits, 64)
    tensors = gptq_tensors(NAME, weight, v1=subtracted is None)
    tensors[f"{NAME}.qzeros"] = (tensors[f"{NAME}.qzeros"].view("u4") - np.array(subtracted or 0, "u4")).view("i4")
    checkpoint = load_checkpoint(one_layer(tmp_path, tensors, {"sym": False, "meta": {"quantizer": producer}}))
    np.testing.assert_array_equal(checkpoint[NAME].zero_points, weight.zero_points)


@pytest.mark.parametrize("word", ["i1", "i2", "i8"])
def test_words_of_other_sizes(tmp_path, word):
    weight = random_weight(np.random.default_rng(0), 32, 128, 4, 64)
    tensors, ones = gptq_tensors(NAME, weight), np.frombuffer(b"\x11" * 8, word)[0]
    tensors[f"{NAME}.qweight"] = tensors[f"{NAME}.qweight"].T.copy().view(word).T.copy()
    tensors[f"{NAME}.qzeros"] = tensors[f"{NAME}.qzeros"].view(word) - ones
    checkpoint = load_checkpoint(one_layer(tmp_path, tensors, {"sym": False, "meta": {"quantizer": "gptqmodel:2.2.0"}}))
    np.testing.assert_array_equal(checkpoint[NAME].dequantize(), weight.dequantize())


def test_the_wrong_version_shows_in_trained_weights(tmp_path):
    tensors = gptq_tensors(NAME, trained_weight(np.random.default_rng(0), 128, 256, 4, 64), v1=True)
    with pytest.raises(TmacError, match=r"(?s)a whole step off centre.*Set checkpoint_format to gptq "):
        load_checkpoint(one_layer(tmp_path / "mislabelled", tensors, V2))[NAME]
    with pytest.raises(TmacError, match="like those of GPTQ v1"):
        load_checkpoint(one_layer(tmp_path / "bare", tensors, None))[NAME]


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"qweight": (128, 8), "qzeros": (1, 8), "scales": (1, 64)}, "the AWQ layout"),
        ({"B": (8, 128), "s": (1, 64)}, "the Marlin layout"),
        ({"qweight": (64, 64), "zeros": (1, 64), "scales": (64, 1)}, "the BitBLAS layout"),
    ],
)
@pytest.mark.parametrize("settings", [None, V2])
def test_other_layouts_are_named_whatever_the_config_says(tmp_path, shapes, words, settings):
    tensors = {f"{NAME}.{x}": np.ones(shape, "f2" if x[0] == "s" else "i4") for x, shape in shapes.items()}
    with pytest.raises(TmacError, match=words):
        load_checkpoint(one_layer(tmp_path, tensors, settings))[NAME]


def test_a_short_last_group_is_split_exactly(tmp_path):
    rng = np.random.default_rng(0)
    codes, zero_points = rng.integers(0, 16, (32, 192)), rng.integers(0, 16, (32, 2))
    scales, g_idx = rng.random((2, 32)).astype("f2"), np.arange(192, dtype="i4") // 128
    parts = {
        "qweight": pack_rows(codes, 4).T.copy(),
        "qzeros": pack_rows(zero_points.T, 4),
        "scales": scales,
        "g_idx": g_idx,
    }
    weight = load_checkpoint(one_layer(tmp_path, {f"{NAME}.{k}": v for k, v in parts.items()}, V2))[NAME]
    assert weight.group_size == 64
    np.testing.assert_array_equal(
        weight.dequantize(), (codes - zero_points[:, g_idx]) * scales.T[:, g_idx].astype("f4")
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (V2 | {"quant_method": "hqq"}, "quant_method is hqq"),
        (V2 | {"checkpoint_format": "marlin"}, "marlin layout"),
        ({"format": "bitblas"}, "bitblas layout"),
        ({"is_marlin_format": True}, "marlin layout"),
        ({"sym": "false"}, "sym in config.json is 'false'"),
        ({"sym": True, "checkpoint_format": "gptq"}, "misnames the format"),
        ({"zero_point": True, "w_bit": 2}, "not in AWQ's 4-bit GEMM layout"),
    ],
)
def test_refuses_by_name(tmp_path, settings, words):
    tensors = gptq_tensors(NAME, random_weight(np.random.default_rng(0), 32, 64, 2, 64, zeros=False))
    with pytest.raises(TmacError, match=words):
        load_checkpoint(one_layer(tmp_path, tensors, settings))[NAME]


def test_an_error_in_loading_gains_the_layers_name_and_keeps_its_kind(tmp_path, monkeypatch):
    def cut_short(name):
        raise TruncatedModelError("The file is cut short", "Download it again")

    tensors = gptq_tensors(NAME, random_weight(np.random.default_rng(0), 32, 64, 2, 32))
    checkpoint = load_checkpoint(one_layer(tmp_path, tensors, V2))
    monkeypatch.setattr(checkpoint.store, "read", cut_short)
    with pytest.raises(TruncatedModelError) as caught:
        checkpoint[NAME]
    assert str(caught.value) == f"In {NAME}: The file is cut short. Download it again."


def test_refuses_damaged_folders(tmp_path):
    tensors = gptq_tensors(NAME, random_weight(np.random.default_rng(0), 32, 64, 2, 32))
    beyond = tensors | {f"{NAME}.g_idx": np.arange(64, dtype="i4") % 3}
    with pytest.raises(TmacError, match="does not fit its 2 groups"):
        load_checkpoint(one_layer(tmp_path / "beyond", beyond, V2))[NAME]

    folder = one_layer(tmp_path / "sharded", tensors, V2, shards=2)
    (folder / "quantize_config.json").write_text(json.dumps({"checkpoint_format": "gptq"}))
    with pytest.raises(TmacError, match="config files disagree: checkpoint_format"):
        load_checkpoint(folder)
    (folder / "quantize_config.json").unlink()
    shard = folder / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(TmacError, match="is truncated"):
        load_checkpoint(folder)
    shard.unlink()
    with pytest.raises(TmacError, match=r"00002\.safetensors is missing"):
        load_checkpoint(folder)
