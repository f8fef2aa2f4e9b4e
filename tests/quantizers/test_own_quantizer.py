"""A researcher's own weights, function and model in memory."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.packing import pack
from tests.support.quantizing import digest_of, kl_of, run, score
from tmac_py import QuantizedWeight, TmacError, from_pretrained, load_checkpoint, research, save_checkpoint
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.quantizers.gptq import FactoredHessian, gptq
from tmac_py.quantizers.widths import Width

NAME = "model.layers.1.mlp.up_proj"


def min_max(weight, bits=3, whole=False):
    groups = weight.detach().unflatten(1, (-1, 32))
    scales = ((groups.amax(2) - groups.amin(2)) / (2**bits - 1)).half().float()
    zeros = (-groups.amin(2) / scales).round(decimals=0 if whole else 3)
    codes = (groups / scales[..., None] + zeros[..., None]).round().clamp(0, 2**bits - 1)
    return QuantizedWeight(codes.flatten(1).byte(), scales, zeros, bits)


def floats_of(trained):
    return AutoModelForCausalLM.from_pretrained(trained, dtype=torch.float32)


@pytest.mark.parametrize(
    ("bits", "whole", "layout"), [(3, True, "gptq_v2"), (3, False, "tmac"), (1, True, "tmac"), (8, False, "tmac")]
)
def test_saved_weights_come_back_and_score_as_fake_quantization_does(trained, tmp_path, bits, whole, layout):
    model, weights = floats_of(trained), {}
    for name, module in model.named_modules():
        if name.endswith("_proj") and name != NAME:
            weights[name] = min_max(module.weight, bits, whole)
            module.weight.data = torch.tensor(weights[name].dequantize())
    folder = save_checkpoint(trained, weights, tmp_path / "out")
    assert Checkpoint(folder).settings["checkpoint_format"] == layout and not (tmp_path / "out.partial").exists()
    found = load_checkpoint(folder)
    assert found.keys() == weights.keys()
    assert all(np.array_equal(found[name].dequantize(), weights[name].dequantize()) for name in weights)
    model.save_pretrained(tmp_path / "fake")
    (tmp_path / "fake/tokenizer.model").write_bytes((trained / "tokenizer.model").read_bytes())
    (tmp_path / "fake/tokenizer_config.json").write_bytes((trained / "tokenizer_config.json").read_bytes())
    fakes = (
        score(trained, model),
        score(trained, model, base=floats_of(trained)),
        score(trained, tmp_path / "fake", base=trained),
    )
    assert [x.total.kl_divergence for x in fakes] == pytest.approx([kl_of(trained, folder)] * 3, rel=0.01, abs=1e-7)


def test_fractional_zero_points_and_scattered_groups_pack(trained, tmp_path):
    plain = min_max(floats_of(trained).get_submodule(NAME).weight)
    weight = QuantizedWeight(plain.codes, plain.scales, plain.zero_points, 3, g_idx=np.arange(64) % 2)
    folder = save_checkpoint(trained, {NAME: weight}, tmp_path / "out")
    assert np.array_equal(load_checkpoint(folder)[NAME].dequantize(), weight.dequantize())
    assert list(pack(folder)[0].layouts) == ["blk.1.ffn_up.weight"]  # which the witness has checked


def test_bad_weights_leave_nothing_behind(trained, tmp_path):
    good = min_max(floats_of(trained).get_submodule(NAME).weight)
    for weights, cause in (
        ({}, "no weights"),
        ({f"{NAME}.weight": good}, "has no layer"),
        ({NAME: good.dequantize()}, "is a ndarray"),
        ({NAME.replace("up", "down"): good}, r"has shape \(128, 64\)"),
    ):
        with pytest.raises(TmacError, match=cause):
            save_checkpoint(trained, weights, tmp_path / "out")
    with pytest.raises(TmacError, match="already exists"):
        save_checkpoint(trained, {NAME: good}, trained)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rotate", [False, True])
def test_a_function_is_given_what_gptq_is(trained, tmp_path, rotate):
    def own_gptq(layer):
        found = gptq(layer.weight, FactoredHessian(layer.hessian), Width(layer.bits, layer.group_size))
        layer.weight.zero_(), layer.hessian.zero_()  # they are its own
        return found

    # The mean is over 4 * 64 tokens, so it differs from the sum only in its exponent.
    ours, theirs = (
        run(trained, tmp_path / name, method=x, rotate=rotate, windows=4)
        for name, x in (("a", "gptq"), ("b", own_gptq))
    )
    assert digest_of(ours) == digest_of(theirs) and Checkpoint(theirs).settings["meta"]["method"] == "own_gptq"


def test_a_function_that_failed_is_never_resumed(trained, tmp_path):
    with pytest.raises(TmacError, match=f"weight for {NAME} is a NoneType"):
        run(trained, tmp_path / "out", method=lambda x: None if x.name == NAME else min_max(x.weight), windows=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_model_in_memory_on_the_kernels(trained, tmp_path):
    model = from_pretrained(folder := run(trained, tmp_path / "out", method="rtn"))
    assert score(trained, model).total.kl_divergence == pytest.approx(score(trained, folder).total.kl_divergence, 1e-3)
    for timed in (model, dict(load_checkpoint(folder))):
        assert sum(row["layers"] for row in research.speed(timed, threads=1, rounds=1).records()) == 21
    with pytest.raises(TmacError, match="no quantized layers"):
        research.speed(floats_of(trained))
    with pytest.raises(TmacError, match="training mode"):
        score(trained, model.train())
