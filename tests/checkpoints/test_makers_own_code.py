"""The AWQ and compressed-tensors readers, on what those projects' own code packs."""

import importlib.util
import runpy
import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.support import unavailable
from tests.support.families import float_model
from tests.support.packing import pack
from tests.support.weights import random_weight, save_checkpoint
from tmac_py import load_checkpoint

NAME = "model.layers.0.mlp.up_proj"


@pytest.fixture
def awq_linear(monkeypatch):
    """AutoAWQ as a whole imports neither with today's transformers nor without a GPU's packages. Its packer does."""
    if not (found := importlib.util.find_spec("awq")):
        unavailable("autoawq is not installed; `pip install --no-deps autoawq` is enough")
    (package := ModuleType("awq")).__path__ = found.submodule_search_locations
    monkeypatch.setitem(sys.modules, "awq", package)
    monkeypatch.setitem(sys.modules, "awq.utils.utils", Mock(get_best_device=lambda: "cpu"))
    return runpy.run_path(Path(found.origin).parent / "modules/linear/gemm.py")["WQLinear_GEMM"]


@pytest.mark.parametrize("group_size", [32, 128])
def test_autoawq(awq_linear, group_size, tmp_path):
    weight, linear = random_weight(np.random.default_rng(0), 96, 256, 4, group_size), torch.nn.Linear(256, 96, False)
    linear.weight.data = torch.from_numpy(weight.dequantize())
    scales, zeros = (torch.from_numpy(x.T.astype("f4")).contiguous() for x in (weight.scales, weight.zero_points))
    packed = awq_linear.from_linear(linear, 4, group_size, scales=scales, zeros=zeros).state_dict()
    settings = {"quant_method": "awq", "bits": 4, "group_size": group_size, "version": "gemm", "zero_point": True}
    tensors = {f"{NAME}.{part}": values.numpy() for part, values in packed.items()}
    found = load_checkpoint(save_checkpoint(tmp_path, tensors, {"quantization_config": settings}))[NAME]
    for part in ("codes", "scales", "zero_points"):
        np.testing.assert_array_equal(getattr(found, part), getattr(weight, part))


def compress(folder, **arguments):
    """Rewrites a float checkpoint, and returns its weights as the package itself rounds them."""
    from compressed_tensors import quantization
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams

    model = float_model(folder, "llama").from_pretrained(folder, dtype=torch.float32)
    weights, rounded = quantization.QuantizationArgs(type="int", **arguments), {}
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=weights)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for name, module in (pair for pair in model.named_modules() if hasattr(pair[1], "weight_scale")):
        groups = module.weight.detach().reshape(*module.weight_scale.shape, -1)
        scale, zero_point = calculate_qparams(groups.amin(-1), groups.amax(-1), weights)
        module.weight_scale.data = scale
        if hasattr(module, "weight_zero_point"):
            module.weight_zero_point.data = zero_point
        rounded[name] = quantization.fake_quantize(module.weight.detach(), scale, zero_point, weights).numpy()
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(str(folder))
    return rounded


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(("bits", "group_size"), [(2, 64), (3, 32), (4, 128), (8, None)])
def test_compressed_tensors(bits, group_size, symmetric, tmp_path):
    strategy = "group" if group_size else "channel"
    rounded = compress(tmp_path / "model", num_bits=bits, group_size=group_size, strategy=strategy, symmetric=symmetric)
    checkpoint = load_checkpoint(tmp_path / "model")
    assert set(checkpoint) == set(rounded) and len(rounded) == 14
    for name, expected in rounded.items():
        np.testing.assert_array_equal(checkpoint[name].dequantize(), expected)
    if bits == 4 and not symmetric:
        assert len(pack(tmp_path / "model")[0].layouts) == 14
