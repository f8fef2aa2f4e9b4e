"""Weights with levels, from a researcher's function to a file that llama.cpp runs."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType

from tests.support import tmac, tmac_error
from tests.support.families import gptq_model
from tests.support.logits import rewritten
from tests.support.packing import pack
from tests.support.quantizing import run, score
from tests.support.weights import as_nf4, stored_weights, weight_with_levels
from tmac_py import QuantizedWeight, from_pretrained, load_checkpoint, reference, save_checkpoint
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.writer import write_checkpoint
from tmac_py.export.export import export
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.nn.gguf_checkpoint import GgufCheckpoint


def by_quantiles(matrix):
    """Four levels for each row, and no other factor."""
    levels = np.quantile(matrix, [0.1, 0.37, 0.63, 0.9], axis=1).T
    codes = np.abs(matrix[..., None] - levels[:, None]).argmin(axis=-1)
    return QuantizedWeight(codes, np.ones((len(matrix), 1)), None, 2, levels=levels)


def mixed(layer):
    """llama.cpp moves the rows of Q, and their levels must move with them."""
    weight = (by_quantiles if "q_proj" in layer.name else as_nf4)(layer.weight.numpy())
    if "o_proj" not in layer.name:
        return weight
    return QuantizedWeight(weight.codes, weight.scales / 8, np.full(weight.scales.shape, 7), 4)


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    return run(trained, tmp_path_factory.mktemp("levels") / "mixed", method=mixed, windows=2)


@pytest.fixture(scope="module")
def packed(folder):
    return pack(folder)[0]  # which the witness checks in llama.cpp


def test_a_functions_levels_reach_the_checkpoint_the_file_and_torch(trained, folder, packed):
    floats, found, in_file = Checkpoint(trained).store, load_checkpoint(folder), GgufCheckpoint(packed.path)
    for part, quantize in (("self_attn.q_proj", by_quantiles), ("mlp.down_proj", as_nf4)):
        expected = quantize(floats.read(f"{(name := f'model.layers.1.{part}')}.weight").astype(np.float32)).dequantize()
        np.testing.assert_array_equal(found[name].dequantize(), expected)
        assert reference.nmse(in_file[name].dequantize(), expected) < 1e-6
    assert (Checkpoint(folder).settings["tmac_version"], packed.container.get("tmac.format_version")) == (2, 3)
    exact = score(trained, folder).quantization.kl_divergence
    assert score(trained, from_pretrained(packed.path), base=trained).total.kl_divergence == pytest.approx(exact, 0.05)


def test_inspect_and_export(folder, packed, tmp_path):
    for model in (folder, packed.path):
        shapes = json.loads(tmac("inspect", model, "--json").stdout)["shapes"]
        assert {row.get("levels") for row in shapes} == {"row", "matrix", None}
    with pytest.warns(UserWarning, match="18 tensors have levels"):
        choices = export(packed, tmp_path / "stock.gguf", is_exact=False)
    assert {x.type_name for name, x in choices.items() if "attn_output" not in name} == {"F16"}
    assert max(x.nmse for x in choices.values()) < 1e-6


def test_a_file_whose_metadata_loses_its_levels_is_refused(packed, tmp_path):
    older = {"tmac.format_version": GGUFValue(2, GGUFValueType.UINT32)}
    changed = rewritten(packed.path, tmp_path / "older.gguf", metadata=lambda fields: fields | older)
    assert "is damaged" in tmac_error("run", changed, "-p", "a")


@pytest.mark.slow
def test_tuned_schedules_go_by_the_kind_of_levels_and_run(trained, tmp_path):
    name = "model.layers.0.mlp.up_proj"
    weight = as_nf4(Checkpoint(trained).store.read(f"{name}.weight").astype(np.float32))
    model, kcfg = pack(save_checkpoint(trained, {name: weight}, tmp_path / "one"))[0], tmp_path / "kcfg.ini"
    tmac("tune", model.path, "-o", kcfg)
    tuned = {x.spec for core in tuning_of(Kcfg.read(kcfg)).cores for x in core.schedules}
    assert model.layouts["blk.0.ffn_up.weight"].spec in tuned
    tmac("validate", model.path, "--device", "host", "--kcfg", kcfg, "-o", tmp_path / "report")
    log = (tmp_path / "report/run.log").read_text().splitlines()
    assert any("decode.m128_k64_b4_g64_z0_l1" in line and "(tuned)" in line for line in log)


def test_each_expert_has_levels_of_its_own(tmp_path):
    gptq_model(tmp_path / "gptq", "mixtral")
    even, rng = Checkpoint(tmp_path / "gptq"), np.random.default_rng(0)
    weights = {name: weight_with_levels(rng, *even[name].shape, 4, 64) for name in even}
    weights = {name: replace(x, levels=2 * (x.levels - x.levels.mean())) for name, x in weights.items()}
    (tmp_path / "levels").mkdir()
    write_checkpoint(tmp_path / "levels", Checkpoint(tmp_path / "gptq-float"), weights, weights.__getitem__, [], {})
    model, _ = pack(tmp_path / "levels")
    assert model.layouts["blk.0.ffn_up_exps.weight"].spec.levels


def test_a_checkpoint_of_version_2():
    found = load_checkpoint(Path(__file__).with_name("version-2"))
    for name, weight in stored_weights().items():
        np.testing.assert_array_equal(found[name].dequantize(), weight.dequantize())
