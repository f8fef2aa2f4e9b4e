"""`tmac quantize -o OUT.gguf`. Each checked file is also held against transformers, by its witness."""

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import require, tmac, tmac_error
from tests.support.families import float_model
from tests.support.models import ENGLISH, trained_model
from tests.support.quantizing import interrupt, run, run_to_gguf, score
from tmac_py import TmacError
from tmac_py.base.errors import RuinedError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats import block_weight
from tmac_py.formats.block_weight import BLOCK_TYPES
from tmac_py.llama_run.llama_quantize import float16_file, importance_matrix, quantized_file
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.tokens import text_windows
from tmac_py.quantizers import estimate, optimizer, scale_training
from tmac_py.quantizers.calibration import Text
from tmac_py.quantizers.held_out import checked_score
from tmac_py.quantizers.recipe import FILE_TYPES
from tmac_py.quantizers.type_costs import measure_costs
from tmac_py.quantizers.workspace import Workspace
from tmac_py.research import Training, quantize

BRIEF = Training(end_to_end_steps=3)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its width fits every type."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "tie_word_embeddings": True}
    return trained_model(tmp_path_factory.mktemp("wide") / "float", steps=60, **sizes)


def kl_of_file(model, path):
    return score(model, path, base=model, windows=8).total.kl_divergence


def test_llama_cpp_reads_every_type_as_it_was_rounded_and_trained(wide, tmp_path):
    roles = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up")
    tensors = [*(f"blk.{n}.{role}.weight" for n in (1, 0) for role in roles), "blk.1.ffn_down.weight"]
    wanted = dict(zip(tensors[: len(FILE_TYPES)], FILE_TYPES, strict=True))
    overrides = wanted | {"layers.0.mlp.down_proj": "Float"}
    found = run_to_gguf(wide, tmp_path / "a.gguf", method=None, type="q4_k", overrides=overrides, training=BRIEF)
    assert found.types == {"blk.1.ffn_down.weight": "Q4_K", "token_embd.weight": "Q6_K"} | wanted
    assert [path.name for path in tmp_path.iterdir()] == ["a.gguf"]
    assert "agree with transformers" in tmac("validate", found.file).stdout
    assert "Leave out --source" in tmac("validate", found.file, "--source", wide, status=1).stdout


def test_wrong_bytes_are_refused(wide, tmp_path, monkeypatch):
    encode = block_weight.BlockWeight.encode
    monkeypatch.setattr(
        block_weight.BlockWeight, "encode", lambda self: np.roll(encode(self), len(self.codes) == 128, 0)
    )
    with pytest.raises(TmacError, match="did not convert faithfully"):
        run_to_gguf(wide, tmp_path / "a.gguf", type="Q8_0")
    assert not (tmp_path / "a.gguf").exists()


@pytest.mark.slow
@pytest.mark.conda
def test_it_beats_llama_quantize_at_the_same_size_and_runs_in_stock_llama_cpp(wide, tmp_path):
    importance = importance_matrix(floats := float16_file(Checkpoint(wide)), ENGLISH, 16, 64)
    theirs = quantized_file(floats, importance, "Q3_K_M")
    size = theirs.stat().st_size
    ours = run_to_gguf(wide, tmp_path / "a.gguf", size=size / 2**20, windows=16)
    assert 0.8 * size < ours.file.stat().st_size == ours.bytes <= size
    assert kl_of_file(wide, ours.file) < 0.7 * kl_of_file(wide, theirs)
    require("llama-perplexity")
    command = ["llama-perplexity", "-m", ours.file, "-f", wide / "text.txt", "-c", "64", "--chunks", "2"]
    assert "Final estimate" in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_outliers_before_the_output_layer_count_against_a_k_type(wide):
    """As GPT-2 has them: a huge channel that the layer ignores, beside which llama.cpp rounds 255 others to nothing."""
    blocks, kinds = Blocks(Checkpoint(wide), 64), [BLOCK_TYPES[name] for name in ("Q5_0", "Q6_K")]
    windows = text_windows(blocks.checkpoint, wide / "text.txt", 64, 4)

    def cost_of_q6_k_over_q5_0():
        costs = measure_costs(blocks, windows, {blocks.embedding_name: kinds}, 0)[0][blocks.embedding_name]
        return costs["Q6_K"] / costs["Q5_0"]

    blocks.embedding.data[:, 0] = 0
    usual = cost_of_q6_k_over_q5_0()
    blocks.head.register_forward_pre_hook(lambda _, given: given[0] + 200 * (torch.arange(256) == 0))
    assert usual < 2 and cost_of_q6_k_over_q5_0() > 4


def test_a_float_gguf_gives_what_its_checkpoint_does(wide, tmp_path):
    floats, options = (
        float16_file(Checkpoint(wide)),
        {"type": "Q3_K", "calibration": wide / "text.txt", "own_text": 0.5},
    )
    found = [run_to_gguf(x, tmp_path / f"{n}.gguf", **options).file for n, x in enumerate((wide, floats))]
    assert 0.5 < kl_of_file(wide, found[1]) / kl_of_file(wide, found[0]) < 2
    with pytest.raises(TmacError, match="already quantized"):
        run_to_gguf(found[0], tmp_path / "again.gguf", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("granitemoe", "gptq"),
        ("qwen3_moe", "distill"),
        ("gpt2", "gptq"),
        ("qwen3_5", "distill"),
        ("gemma4_text", "gptq"),
    ],
)
@pytest.mark.filterwarnings("ignore:The checkpoint itself is no better than chance")
def test_other_architectures(family, method, tmp_path):
    """Two windows of four tokens leave some of Granite's experts without any."""
    many = {"granitemoe": {"num_local_experts": 16}, "qwen3_moe": {"num_experts": 16}}.get(family, {})
    float_model(source := tmp_path / "float", family, **many)
    (source / "text.txt").write_text(ENGLISH)
    size = 0.6 * (source / "model.safetensors").stat().st_size / 2**20
    options = {"method": method, "training": BRIEF if method == "distill" else None, "windows": 2, "own_text": 0.5}
    found = run_to_gguf(source, tmp_path / "a.gguf", size=size, context=4 if family == "granitemoe" else 32, **options)
    assert found.bytes <= size * 2**20 and 0 < found.held_out.kl_divergence < 0.1
    assert any("_exps" in name for name in found.types) == bool(many)
    if many:
        with pytest.raises(TmacError, match=r"For experts, use .* OUT\.gguf"):
            run(source, tmp_path / "folder")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "after"), [(Workspace, "save_weight", 5), (optimizer.Optimizer, "update", 2)]
)
def test_a_resumed_run_writes_the_same_bytes(wide, tmp_path, monkeypatch, owner, name, after):
    options = {"method": "distill", "size": 0.6, "training": BRIEF, "windows": 2, "check": False}
    (tmp_path / "unbroken").mkdir()
    unbroken = run_to_gguf(wide, tmp_path / "unbroken/a.gguf", **options).file
    monkeypatch.setattr(scale_training, "SAVE_SECONDS", 0)
    interrupt(monkeypatch, owner, name, after)
    with pytest.raises(KeyboardInterrupt):
        run_to_gguf(wide, tmp_path / "a.gguf", **options)
    assert run_to_gguf(wide, tmp_path / "a.gguf", **options).file.read_bytes() == unbroken.read_bytes()


def test_the_command_says_how_long_how_good_and_what_next(trained, tmp_path):
    output, brief = tmp_path / "my model.gguf", ["--windows", 2, "--context", 32, "--end-to-end-steps", 2]
    said = tmac("quantize", trained, "-o", output, "--type", "Q4_K", *brief)
    assert "distill will take about" in said.stderr and "That one becomes IQ4_NL" in said.stderr
    assert "held out from the model's own text" in said.stdout and f"tmac run '{output}' -p Hello" in said.stdout
    assert gguf.GGUFReader(output).get_field("general.quantized_by").contents() == "tmac"
    said = tmac("quantize", trained, "-o", tmp_path / "w4", "--bits", 4, *brief, "--json")
    assert json.loads(said.stdout)["method"] == "distill" and json.loads(said.stdout)["held_out"]["kl_divergence"] > 0
    assert Checkpoint(tmp_path / "w4").settings["checkpoint_format"] == "gptq_v2"


def test_the_held_out_score_is_that_of_other_text_of_the_kind(trained, tmp_path):
    found = quantize(trained, tmp_path / "w", method="rtn", bits=3, calibration=trained / "text.txt", context=64)
    assert found.held_out.tokens == 4 * 63
    assert found.held_out.kl_divergence == pytest.approx(score(trained, found.folder).total.kl_divergence, rel=0.3)


def test_a_ruined_model_is_an_error(tmp_path):
    float_model(source := tmp_path / "float", "llama", hidden_size=512)
    flags = ["quantize", source, "-o", tmp_path / "out", "--method", "rtn", "--bits", 1]
    said = tmac(*flags, status=1)
    assert "is ruined" in said.stderr and [x.name for x in tmp_path.iterdir()] == ["float"]
    assert "Wrote" in tmac(*flags, "--no-check").stdout


def test_a_model_that_predicts_nan_counts_as_ruined(trained, tmp_path):
    """Its weights are finite, but its activations overflow."""
    huge = shutil.copytree(trained, tmp_path / "huge")
    tensors = load_file(huge / "model.safetensors")
    tensors["model.layers.0.post_attention_layernorm.weight"].fill_(1e30)
    save_file(tensors, huge / "model.safetensors")
    text = Text(torch.empty(0), torch.arange(8)[None], "a test")
    with pytest.raises(RuinedError, match="from the float model is nan"):
        checked_score(huge, Checkpoint(trained), text, torch.device("cpu"))


def test_too_much_for_this_machine_names_the_quicker_method(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "LONGEST_BY_DEFAULT", 0)
    with pytest.raises(TmacError, match=r"would take about .* Give --method gptq.* --method distill --grid whole"):
        run(trained, tmp_path / "out", method=None)
    monkeypatch.setattr(estimate, "physical_memory", lambda: 1 << 20)
    with pytest.raises(TmacError, match=r"do not fit\. Give --method gptq"):
        run(trained, tmp_path / "out", method="distill")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a size or a type"),
        ({"size": 1, "type": "Q4_0"}, "needs a size or a type"),
        ({"size": "10KiB"}, r"Give at least 0\.\d+MiB"),
        ({"type": "Q4_K_M"}, "For a mixture, give its --size"),
        ({"type": "IQ2_XXS"}, "Give one of Q1_0"),
        ({"type": "Q4_0", "bits": 4}, "has no --bits"),
        ({"type": "Q4_0", "rotate": True}, "has no --rotate"),
        ({"type": "Q4_0", "method": "rtn"}, "rtn writes no GGUF"),
        ({"type": "Q4_0", "overrides": {"attn_q": "Q4_K"}}, "with 64 columns, cannot be Q4_K"),
        ({"type": "Q4_0", "overrides": {"ffn": "Q8_0"}}, "matches no tensor"),
        ({"type": "Q4_0", "overrides": {"*": "float"}}, "would stay float"),
    ],
)
def test_bad_options_leave_nothing_behind(trained, tmp_path, options, cause):
    with pytest.raises(TmacError, match=cause):
        run_to_gguf(trained, tmp_path / "a.gguf", **options)
    assert not list(tmp_path.iterdir())


def test_a_size_is_for_a_gguf_and_no_file_is_overwritten(trained, tmp_path):
    assert "End the output's name in .gguf" in tmac_error("quantize", trained, "-o", tmp_path / "a", "--size", "1MiB")
    (tmp_path / "a.gguf").write_text("mine")
    assert "already exists" in tmac_error("quantize", trained, "-o", tmp_path / "a.gguf", "--size", "1MiB")


def test_the_file_of_a_private_model_is_private(trained, tmp_path):
    (shutil.copytree(trained, source := tmp_path / "float") / "model.safetensors").chmod(0o600)
    assert not run_to_gguf(source, tmp_path / "a.gguf", type="Q4_0", check=False).file.stat().st_mode & 0o077
