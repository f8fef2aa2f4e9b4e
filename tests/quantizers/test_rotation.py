"""Rotated weights and fixed grids, from the quantizer through torch and INT_N to llama.cpp's own kernels."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support import tmac, tmac_error
from tests.support.logits import rewritten
from tests.support.models import trained_model
from tests.support.packing import pack
from tests.support.quantizing import kl_of, run, score
from tmac_py import TmacError, from_pretrained, load_checkpoint
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.export.export import export
from tmac_py.llama_build.source import llama_source
from tmac_py.research import Training

EXACT_ENDS = {"embedding_type": "f16"}


@pytest.fixture(scope="module")
def rotated(trained, tmp_path_factory):
    options = {"method": "distill", "grid": "symmetric", "windows": 8, "training": Training(end_to_end_steps=4)}
    return run(trained, tmp_path_factory.mktemp("rotated") / "model", rotate=True, **options)


@pytest.mark.parametrize("method", ["rtn", "gptq", "efficientqat", "distill"])
def test_rotating_leaves_the_model_as_it_was(trained, tmp_path, method):
    options = {"training": Training(end_to_end_steps=2)} if method in ("efficientqat", "distill") else {}
    overrides = {"*": 8, "layers.1.*.k_proj": "float", "lm_head": 8}
    folder = run(trained, tmp_path / "out", method=method, rotate=True, overrides=overrides, windows=4, **options)
    assert len(Checkpoint(folder).rotation.modules) == 21 and kl_of(trained, folder) < 1e-4


def test_it_is_the_same_model_in_torch_in_int_n_and_as_q2_0(trained, rotated, tmp_path):
    model, _ = pack(rotated, **EXACT_ENDS)
    assert {x.type_id for x in model.container.tensors if x.name in model.layouts} == {1037}
    assert "write nonsense" in tmac_error("export", model.path, "-o", tmp_path / "stock.gguf")
    assert not (tmp_path / "stock.gguf").exists()
    choices = export(model, tmp_path / "stock.gguf", is_exact=True, keeps_rotation=True).values()
    assert {(choice.type_name, choice.nmse) for choice in choices} == {("Q2_0", 0)}
    in_torch = from_pretrained(rotated, table_bits=16)
    assert score(trained, model.path, base=in_torch).quantization.kl_divergence < 1e-6
    assert score(trained, tmp_path / "stock.gguf", base=in_torch).total.kl_divergence < 1e-4
    ignored = rewritten(model.path, tmp_path / "x.gguf", metadata=lambda x: {k: x[k] for k in x if "prism" not in k})
    assert score(trained, ignored, base=in_torch).total.kl_divergence > 0.1


def test_it_is_valid_on_a_phone(rotated, phone):
    assert "agree with transformers" in tmac("validate", rotated, "--device", "android", "--raw", "-n", 4).stdout


def test_readers_that_would_not_rotate_refuse_it(rotated, tmp_path):
    with pytest.raises(TmacError, match="are rotated"):
        load_checkpoint(rotated)
    with pytest.raises((ImportError, ValueError), match=r"(?i)gptq|optimum"):
        AutoModelForCausalLM.from_pretrained(rotated)
    command = [sys.executable, "-B", llama_source() / "convert_hf_to_gguf.py", rotated, "--outfile", tmp_path / "x"]
    assert "qzeros" in subprocess.run(command, capture_output=True, text=True).stderr and not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("grid", "bits", "size", "without", "kind"),
    [("ternary", 2, 256, ["TQ1_0"], "TQ2_0"), ("symmetric", 4, 32, [], "Q4_0")],
)
def test_fixed_grids_export_exactly(tmp_path, grid, bits, size, without, kind):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    floats = trained_model(tmp_path / "float", steps=10, **sizes)
    folder = run(floats, tmp_path / "out", grid=grid, bits=bits, group_size=size, windows=4)
    assert (Checkpoint(folder).settings["sym"], Checkpoint(folder).format.name) == (True, "gptq_v2")
    choices = export(pack(folder, **EXACT_ENDS)[0], tmp_path / "stock.gguf", True, without).values()
    assert {(choice.type_name, choice.nmse) for choice in choices} == {(kind, 0)}
    assert (
        score(floats, tmp_path / "stock.gguf", base=from_pretrained(folder, table_bits=16)).total.kl_divergence < 1e-3
    )


STORED = Path(__file__).with_name("version-1") / "extended"


def test_a_stored_checkpoint_of_version_1_opens():
    checkpoint = Checkpoint(STORED)
    expected = np.add.outer(np.arange(32), np.arange(32)) % 4 * 0.25 - 0.3125
    assert np.array_equal(checkpoint["model.layers.0.mlp.up_proj"].dequantize(), expected)
    assert (checkpoint.rotation.block_size, checkpoint.rotation.signs) == (16, {32: (1, -1, -1, 1) * 8})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"block_size": 24}, "no power of 2"),
        ({"signs": {"32": "+-"}}, "not that many"),
        ({"signs": {"32": "x" * 32}}, "is damaged"),
        ({"signs": {"16": "+" * 16}}, "no signs for a width of 32"),
        ({"modules": ["lm_head"]}, "rotates lm_head"),
        ({"tmac_version": 3}, "Upgrade tmac"),
        ({"checkpoint_format": "gptq_v2"}, "sets hadamard"),
    ],
)
def test_a_damaged_rotation_is_named(tmp_path, change, cause):
    config = shutil.copytree(STORED, tmp_path / "copy") / "quantize_config.json"
    settings = json.loads(config.read_text())
    (settings if change.keys() <= settings.keys() else settings["hadamard"]).update(change)
    config.write_text(json.dumps(settings))
    with pytest.raises(TmacError, match=cause):
        Checkpoint(config.parent)


def test_casting_the_model_keeps_the_rotation_exact(rotated):
    model = from_pretrained(rotated)
    with torch.no_grad():
        expected, found = model(tokens := torch.arange(40)[None]).logits, model.bfloat16()(tokens).logits
    assert (found - expected).norm() < 0.03 * expected.norm()
