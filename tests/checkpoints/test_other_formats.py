"""EfficientQAT's native format, BitDistiller and BitNet."""

import numpy as np
import pytest

from tests.support import shared, shared_files
from tests.support.weights import gptq_tensors, pack_rows, pack_whole_values, random_weight, save_checkpoint
from tmac_py import TmacError, load_checkpoint
from tmac_py.convert.bitdistiller import round_as_bitdistiller

NAME = "model.layers.0.mlp.up_proj"
BITNET = {"architectures": ["BitnetForCausalLM"]}


def loaded(folder, parts, config=None):
    tensors = {f"{NAME}.{part}": np.ascontiguousarray(value) for part, value in parts.items()}
    return load_checkpoint(save_checkpoint(folder, tensors, config or {}))[NAME]


@pytest.mark.parametrize("path", shared_files("golden/efficientqat/*.npz"))
def test_what_efficientqat_packed(path, tmp_path):
    g = np.load(path)
    weight = loaded(tmp_path, {part: g[part] for part in ("qweight", "qzeros", "scales", "g_idx")})
    np.testing.assert_array_equal(weight.codes, g["codes"])
    np.testing.assert_array_equal(weight.dequantize(), g["weight"])


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_native_layers_without_g_idx_take_their_width_from_the_config(tmp_path, bits):
    weight = random_weight(np.random.default_rng(0), 96, 128, bits, 64)
    parts = {
        name[1:]: x for name, x in gptq_tensors("", weight, pack_rows=pack_whole_values).items() if "idx" not in name
    }
    found = loaded(tmp_path, parts | {"scales": parts["scales"].astype("f4")}, {"hidden_size": 128})
    np.testing.assert_array_equal(found.dequantize(), weight.dequantize())


def test_what_bitdistiller_rounded_and_packed(tmp_path):
    g = np.load(shared("golden/bitdistiller/b2.npz"))
    rounded = round_as_bitdistiller(g["latent"], 2, 128)
    np.testing.assert_array_equal(rounded.zero_points, g["zero_points"])
    np.testing.assert_array_equal(rounded.dequantize(), g["weight"])
    exported = loaded(tmp_path, {part: g[part] for part in ("qweight", "qzeros", "scales")})
    np.testing.assert_array_equal(exported.zero_points, g["zero_points"])
    np.testing.assert_allclose(exported.dequantize(), g["weight"], rtol=1e-3)


@pytest.mark.parametrize(("bits", "group_size"), [(2, 128), (4, 32)])
def test_bitdistillers_padded_groups(tmp_path, bits, group_size):
    weight = random_weight(np.random.default_rng(0), 16, 384, bits, group_size)
    scales, zero_points = (np.pad(x, ((0, 0), (0, 32 - x.shape[1]))) for x in (weight.scales, weight.zero_points))
    parts = {"qweight": pack_rows(weight.codes, bits), "qzeros": pack_rows(zero_points, bits), "scales": scales}
    np.testing.assert_array_equal(loaded(tmp_path, parts).dequantize(), weight.dequantize())


def test_bitdistillers_grid_by_hand():
    weight = round_as_bitdistiller(np.array([[-1.0, 0.4, 0.6, 2.0] * 8]), 2, 32)
    assert weight.dequantize()[0, :4].tolist() == [-1, 0, 1, 2]


def test_what_bitnet_ternarized_and_packed(tmp_path):
    g = np.load(shared("golden/bitnet/ternary.npz"))
    latent, scale = loaded(tmp_path / "latent", {"weight": g["latent"]}, BITNET), np.abs(g["weight"]).max()
    np.testing.assert_array_equal(latent.codes, g["ternary"] + 2)
    np.testing.assert_allclose(latent.dequantize(), g["weight"], rtol=1e-6)
    for linear_class, stored in (("bitlinear", 1 / scale), ("autobitlinear", scale)):
        config = {"quantization_config": {"quant_method": "bitnet", "linear_class": linear_class}}
        packed = loaded(tmp_path / linear_class, {"weight": g["packed"], "weight_scale": np.array([stored])}, config)
        np.testing.assert_allclose(packed.dequantize(), g["weight"], rtol=1e-6)


def test_packed_bitnet_by_hand(tmp_path):
    parts = {"weight": np.full((1, 32), 0b00_01_10_00, "u1"), "weight_scale": np.array([4], "f2")}
    config = {"quantization_config": {"quant_method": "bitnet"}}
    assert loaded(tmp_path, parts, config).dequantize()[:, 0].tolist() == [-0.25, 0.25, 0, -0.25]
    with pytest.raises(TmacError, match="a norm inside each layer"):
        loaded(tmp_path, parts, {"quantization_config": {"quant_method": "bitnet", "use_rms_norm": True}})
