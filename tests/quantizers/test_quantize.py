import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.support import ROOT, tmac, tmac_error
from tests.support.models import trained_model
from tests.support.packing import pack
from tests.support.quantizing import digest_of, interrupt, kl_of, run, score
from tmac_py import TmacError, load_checkpoint
from tmac_py.checkpoints import writer
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.llama_build.source import llama_source
from tmac_py.nn import blas
from tmac_py.quantizers import optimizer, sampling, scale_training
from tmac_py.quantizers.workspace import Workspace
from tmac_py.reference import nmse
from tmac_py.research import Plan, Training

STORED = Path(__file__).with_name("version-1")
BRIEF = Training(block_epochs=1, end_to_end_steps=6)


@pytest.mark.slow
@pytest.mark.parametrize("bits", [1, 2, 3])
def test_each_method_and_each_phase_gains(trained, tmp_path, bits):
    recipes = [
        {"method": "rtn"},
        {"method": "gptq"},
        {"method": "efficientqat", "training": Training(block_epochs=4, end_to_end_steps=0)},
        {"method": "efficientqat", "training": Training(block_epochs=4, end_to_end_steps=60)},
    ]
    folders = [run(trained, tmp_path / str(n), bits=bits, **recipe) for n, recipe in enumerate(recipes)]
    rtn, gptq, blocks, both = (score(trained, folder) for folder in folders)
    assert blocks.quantization.kl_divergence < gptq.quantization.kl_divergence < rtn.quantization.kl_divergence
    assert both.perplexity < blocks.perplexity
    before, after = (load_checkpoint(folder)["model.layers.0.mlp.up_proj"] for folder in folders[2:])
    assert np.array_equal(before.codes, after.codes) and not np.array_equal(before.scales, after.scales)


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "phi3", "mistral"])
def test_other_architectures(tmp_path, family):
    changes = {"tie_word_embeddings": False} | ({"sliding_window": 16} if family == "mistral" else {})
    model = trained_model(tmp_path / "float", family, steps=20, **changes)
    folder = run(
        model, tmp_path / "out", method="efficientqat", bits=4, windows=8, training=Training(end_to_end_steps=2)
    )
    assert score(model, folder).total.kl_divergence < 0.005


@pytest.mark.parametrize("bits", [2, 4])
def test_llama_cpps_own_converter_gets_the_same_weights(trained, tmp_path, bits):
    folder, output = run(trained, tmp_path / "out", bits=bits), tmp_path / "out.gguf"
    converter = llama_source(None) / "convert_hf_to_gguf.py"
    subprocess.run([sys.executable, "-B", converter, folder, "--outfile", output, "--outtype", "f32"], check=True)
    theirs = {tensor.name: tensor.data for tensor in gguf.GGUFReader(output).tensors}
    names, layers = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 3), load_checkpoint(folder)
    assert len(layers) == 21
    for name, weight in layers.items():
        ours = weight.dequantize()
        if name.endswith(("q_proj", "k_proj")):  # it interleaves the halves of each head of 16
            ours = ours.reshape(-1, 2, 8, 64).swapaxes(1, 2).reshape(ours.shape)
        assert np.array_equal(theirs[f"{names.get_name(name)}.weight"], ours), name


def test_overrides_reach_the_config_and_llama_cli(trained, tmp_path):
    overrides = ["--override", "down_proj=4:32", "--override", "layers.2.*.q_proj=float", "--override", "0.*.v_proj=1"]
    said = tmac("quantize", trained, "-o", tmp_path / "out", "--method", "RTN", "--bits", 3, *overrides, "--json")
    counts = [tuple(row.values()) for row in json.loads(said.stdout)["layers"]]
    assert counts == [(1, 64, 1), (3, 64, 16), (4, 32, 3)]
    checkpoint = Checkpoint(tmp_path / "out")
    assert checkpoint.settings["quant_method"] == "tmac" and "model.layers.2.self_attn.q_proj" not in checkpoint
    for name, weight in checkpoint.items():
        assert [checkpoint.format.config.of_module(name, x) for x in ("bits", "group_size")] == [
            weight.bits,
            weight.group_size,
        ]
    assert "20 of 20 INT_N" in tmac("run", tmp_path / "out", "--raw", "-p", "A name", "-n", 4).stderr


def test_a_tied_output_layer_gets_weights_of_its_own(trained, tmp_path):
    folder = run(trained, tmp_path / "out", bits=4, overrides={"*": 8, "lm_head": "4:32"})
    checkpoint, embedding = Checkpoint(folder), "model.embed_tokens.weight"
    assert checkpoint["lm_head"].bits == 4 and not checkpoint.config["tie_word_embeddings"]
    assert np.array_equal(checkpoint.store.read(embedding), Checkpoint(trained).store.read(embedding))
    assert 0 < score(trained, folder).total.kl_divergence < 0.005
    assert "output.weight" in pack(folder)[0].layouts


def test_transformers_takes_the_config(trained, tmp_path):
    from transformers import GPTQConfig

    folder = run(trained, tmp_path / "out", method="rtn")
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    config = GPTQConfig.from_dict(settings)
    assert (config.bits, config.group_size, config.sym, config.desc_act, config.format) == (
        2,
        64,
        False,
        False,
        "gptq_v2",
    )
    assert settings["quant_method"] == "gptq" and settings == json.loads((folder / "quantize_config.json").read_text())


def test_shards_hold_the_same_tensors(trained, tmp_path, monkeypatch):
    whole = load_file(run(trained, tmp_path / "whole", method="rtn") / "model.safetensors")
    monkeypatch.setattr(writer, "SHARD_BYTES", 20000)
    store = Checkpoint(run(trained, tmp_path / "shards", method="rtn")).store
    assert len({stored.file for stored in store.index.values()}) > 2 and store.index.keys() == whole.keys()
    assert all(np.array_equal(store.read(name), values) for name, values in whole.items())


@pytest.mark.parametrize(("steps_done", "steps_left"), [(12, 2 * 8 + 6), (3 * 8 + 4, 2)])
def test_a_resumed_run_repeats_no_work_and_writes_the_same_bytes(
    trained, tmp_path, monkeypatch, steps_done, steps_left
):
    options = {"method": "efficientqat", "windows": 8, "training": BRIEF}
    unbroken = run(trained, tmp_path / "unbroken", **options)
    monkeypatch.setattr(scale_training, "SAVE_SECONDS", 0)
    calls = interrupt(monkeypatch, optimizer.Optimizer, "update", steps_done)
    with pytest.raises(KeyboardInterrupt):
        run(trained, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    with pytest.raises(TmacError, match="unfinished run with another seed"):
        run(trained, tmp_path / "out", seed=1, **options)
    assert digest_of(run(trained, tmp_path / "out", **options)) == digest_of(unbroken)
    assert next(calls) == steps_done + 1 + steps_left and not (tmp_path / "out.partial").exists()


def test_gptq_resumes_within_a_block(trained, tmp_path, monkeypatch):
    unbroken = run(trained, tmp_path / "unbroken")
    interrupt(monkeypatch, Workspace, "save_weight", 10)
    with pytest.raises(KeyboardInterrupt):
        run(trained, tmp_path / "out")
    assert digest_of(run(trained, tmp_path / "out")) == digest_of(unbroken)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "text"), [("gptq", None), ("efficientqat", "text.txt"), ("distill", "text.txt")])
def test_another_torch_device_gives_the_same_result(trained, tmp_path, monkeypatch, method, text):
    settings = {"method": method, "bits": 4 if method == "distill" else 2, "windows": 2, "context": 8}
    rotate, training = method == "distill", Training(end_to_end_steps=2) if text else None
    # The stand-in's arithmetic: it samples in bfloat16, and has no fused attention, which rounds differently.
    monkeypatch.setattr(blas, "prefers_numpy", lambda: False)
    monkeypatch.setattr(sampling, "_sampling_dtype", lambda *_: torch.bfloat16)
    with sdpa_kernel(SDPBackend.MATH):
        on_cpu = run(
            trained, tmp_path / "cpu", calibration=text and trained / text, training=training, rotate=rotate, **settings
        )
    flags = [f"--{key}={value}" for key, value in settings.items()] + ["--torch-device=standin"] + ["--rotate"] * rotate
    flags += ["--no-check", f"--own-text={0.25 if method == 'distill' else 0}"]
    flags += ["--end-to-end-steps=2", f"--calibration={trained / text}"] if text else []
    command = [sys.executable, "-m", "tests.support.torch_device", "quantize", trained, "-o", tmp_path / "out", *flags]
    subprocess.run(command, cwd=ROOT, check=True)
    if method == "distill":  # a sum's last bit can tip any code, and all after it, so only the first layers stay close
        one, other = Checkpoint(tmp_path / "out"), Checkpoint(on_cpu)
        first = [f"model.layers.0.self_attn.{letter}_proj" for letter in "qkv"]
        assert np.median([nmse(one[name].dequantize(), other[name].dequantize()) for name in first]) < 1e-3
        assert 1 / 3 < kl_of(trained, tmp_path / "out") / kl_of(trained, on_cpu) < 3
    else:
        assert digest_of(tmp_path / "out") == digest_of(on_cpu)


def test_recomputing_the_blocks_changes_nothing(trained, tmp_path, monkeypatch):
    options = {"method": "efficientqat", "windows": 4, "training": BRIEF}
    kept = run(trained, tmp_path / "kept", **options)
    monkeypatch.setattr(scale_training, "KEPT_HIDDEN_NUMBERS", 0)
    assert digest_of(run(trained, tmp_path / "recomputed", **options)) == digest_of(kept)


def test_the_models_own_text_calibrates_and_follows_the_seed(trained, tmp_path):
    folders = [run(trained, tmp_path / str(n), calibration=None, seed=seed) for n, seed in enumerate((0, 0, 1))]
    assert digest_of(folders[0]) == digest_of(folders[1]) != digest_of(folders[2])
    assert (
        score(trained, folders[0]).perplexity < score(trained, run(trained, tmp_path / "rtn", method="rtn")).perplexity
    )


def test_sampled_text_is_as_likely_as_the_model_expects(trained):
    from transformers import AutoModelForCausalLM

    windows = sampling.sampled_windows(Checkpoint(trained), 64, 40, 0, torch.device("cpu"))
    with torch.no_grad():
        output = AutoModelForCausalLM.from_pretrained(trained, dtype=torch.float32)(windows, labels=windows)
    entropy = torch.distributions.Categorical(logits=output.logits[:, :-1]).entropy().mean()
    assert float(output.loss) == pytest.approx(float(entropy), rel=0.05)


def test_stored_files_of_version_1_open(tmp_path):
    assert Plan.load(STORED / "plan.json") == Plan(
        {"model.layers.0.mlp.up_proj": 1, "model.layers.0.mlp.down_proj": 3}, 32
    )
    expected = np.where(np.add.outer(np.arange(32), np.arange(32)) % 3, 0.25, -0.25)
    assert np.array_equal(load_checkpoint(STORED / "one-bit")["model.layers.0.mlp.up_proj"].dequantize(), expected)
    config = shutil.copytree(STORED / "one-bit", tmp_path / "later") / "quantize_config.json"
    config.write_text(config.read_text().replace('"tmac_version": 1', '"tmac_version": 3'))
    with pytest.raises(TmacError, match="Upgrade tmac"):
        load_checkpoint(config.parent)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"tmac_plan_version": 2}', "Upgrade tmac"),
        ('{"bits": 3}', "is not a plan"),
        ('{"tmac_plan_version": 1, "group_size": 64, "bits": 3}', "no bits for its layers"),
        ('{"tmac_plan_version": 1, "group_size": 64, "bits": {"a": 3.5}}', "width of a is 3.5"),
        ('{"tmac_plan_version": 1, "groupsize": 64, "bits": {"a": 3}}', "unknown key 'groupsize'"),
        ('{"tmac_plan_version": 1, "group_size": 64, "bits": {"a": 3}}', "Only the plan has the layer 'a'"),
    ],
)
def test_bad_plans(trained, tmp_path, content, cause):
    (tmp_path / "plan.json").write_text(content)
    with pytest.raises(TmacError, match=cause):
        run(trained, tmp_path / "out", bits=None, plan=tmp_path / "plan.json")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bits": None}, "No width"),
        ({"bits": 8}, "from 1 to 4"),
        ({"method": "awq"}, "no method 'awq'"),
        ({"group_size": 128}, "64 columns of .* do not split"),
        ({"context": 513}, "at most 512 tokens"),
        ({"calibration": "absent.txt"}, "Cannot read absent.txt"),
        ({"torch_device": "cuda:99"}, "cannot use the device"),
        ({"training": BRIEF}, "gptq does not train"),
        ({"batch": 2}, "gptq does not train"),
        ({"method": "distill", "training": BRIEF}, "does not train single blocks"),
        ({"method": "efficientqat", "grid": "symmetric"}, "has a grid of its own"),
        ({"method": "efficientqat", "batch": 64}, "need 64 windows"),
        ({"grid": "ternary", "bits": 3}, "Give --bits 2"),
        ({"own_text": 25}, "from 0 to 1"),
        ({"grid": "nf4"}, "no grid 'nf4'"),
        ({"plan": Plan({"a": 2}, 32)}, "bits and a group size of its own"),
    ],
)
def test_bad_options_leave_nothing_behind(trained, tmp_path, options, cause):
    with pytest.raises(TmacError, match=cause):
        run(trained, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_nothing_of_the_users_is_overwritten(trained, tiny_checkpoint, tmp_path):
    assert "already exists" in tmac_error("quantize", trained, "-o", trained, "--bits", 2)
    (tmp_path / "out.partial").mkdir()
    (tmp_path / "out.partial/.notes").write_text("mine")
    with pytest.raises(TmacError, match="is in the way"):
        run(trained, tmp_path / "out")
    assert (tmp_path / "out.partial/.notes").read_text() == "mine"
    with pytest.raises(TmacError, match="already quantized"):
        run(tiny_checkpoint, tmp_path / "again")
    with Workspace(tmp_path / "busy").locked({}), pytest.raises(TmacError, match="Another tmac"):
        run(trained, tmp_path / "busy")
