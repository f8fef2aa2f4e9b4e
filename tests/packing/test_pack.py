import json
import os
import shutil
import signal
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType
from safetensors.numpy import load_file

from tests.support import ROOT, tmac, tmac_command, tmac_error
from tests.support.logits import mean_kl, predictions
from tests.support.models import ENGLISH
from tests.support.packing import changed
from tests.support.servers import wait_until
from tmac_py import load_checkpoint
from tmac_py.devices.local import Host
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import open_model
from tmac_py.intn.tensor import unpack_layout


def codes_of(model):
    return {
        x.name: unpack_layout(model.read(x), model.layouts[x.name])[0]
        for x in model.container.tensors
        if x.name in model.layouts
    }


def test_codes_arrive_exactly_with_q_and_k_reordered(tiny, tiny_checkpoint):
    checkpoint, model = load_checkpoint(tiny_checkpoint), open_model(tiny)
    codes = codes_of(model)
    for module, tensor, heads in (("q_proj", "attn_q", 4), ("k_proj", "attn_k", 2), ("v_proj", "attn_v", 0)):
        expected = checkpoint[f"model.layers.1.self_attn.{module}"].codes
        if heads:
            expected = expected.reshape(heads, 2, -1, 128).swapaxes(1, 2).reshape(-1, 128)
        np.testing.assert_array_equal(codes[f"blk.1.{tensor}.weight"], expected)
    types = {info.name: info.type_id for info in model.container.tensors}
    names = "token_embd", "output", "output_norm", "blk.0.ffn_up"
    assert [types[f"{name}.weight"] for name in names] == [8, 8, 0, 37]  # Q8_0, F32 and INT_N's 2 bits
    assert set(Kcfg.read(tiny.with_suffix(".kcfg.ini")).layouts()) == set(model.layouts.values())


def test_takes_a_kcfgs_tiling_drops_zero_biases_and_trusts_the_embedding(tiny, tiny_checkpoint, tmp_path):
    bias = {"model.layers.0.mlp.up_proj.bias": np.zeros(256, "f2")}
    folder = changed(tiny_checkpoint, tmp_path / "a b'$(c) é", {"vocab_size": 399}, bias)
    wanted = {replace(layout, bm=64, kfactor=8) for layout in open_model(tiny).layouts.values()}
    Kcfg.of_layouts(wanted).write(tmp_path / "kcfg.ini")
    tmac("pack", folder, "--kcfg", tmp_path / "kcfg.ini", "-o", tmp_path / "model.gguf")
    model = open_model(tmp_path / "model.gguf")
    assert set(model.layouts.values()) == wanted and model.setting("vocab_size") == 400
    assert [x.name for x in model.container.tensors] == [x.name for x in open_model(tiny).container.tensors]
    np.testing.assert_equal(codes_of(model), codes_of(open_model(tiny)))


INFINITE_SCALES = {"model.layers.1.mlp.up_proj.scales": np.full((2, 256), np.inf, "f2")}


@pytest.mark.parametrize(
    ("config", "tensors", "flags", "words"),
    [
        ({"architectures": ["NewForCausalLM"]}, {}, [], "its architecture is NewForCausalLM"),
        ({"num_hidden_layers": 3}, {}, [], "the checkpoint holds 2"),
        ({"intermediate_size": 512}, {}, [], "config.json implies"),
        ({}, {"model.layers.1.mlp.up_proj.scales": None}, [], "lacks model.layers.1.mlp.up_proj.scales"),
        ({}, {"lm_head.weight": None}, [], "lacks lm_head.weight"),
        ({}, {}, ["--bits", "4"], "already quantized"),
        ({}, INFINITE_SCALES, [], "up_proj.scales has values that are NaN or infinite"),
        ({}, INFINITE_SCALES, ["--no-check"], "up_proj: Some scales are not finite"),
    ],
)
def test_a_refused_checkpoint_leaves_the_old_output(tiny_checkpoint, tmp_path, config, tensors, flags, words):
    folder, output = changed(tiny_checkpoint, tmp_path / "in", config, tensors), tmp_path / "out/model.gguf"
    output.parent.mkdir()
    output.write_text("earlier")
    assert words in tmac_error("pack", folder, "-o", output, *flags)
    assert [(file.name, file.read_text()) for file in output.parent.iterdir()] == [("model.gguf", "earlier")]


def test_smaller_output_layer_and_embedding(tiny, tiny_checkpoint, tmp_path):
    small = tmp_path / "small.gguf"
    tmac("pack", tiny_checkpoint, "-o", small, "--output-type", "q8_0", "--embedding-type", "Q5_0")
    types = {
        info.name: GGMLQuantizationType(info.type_id).name
        for info in open_model(small).container.tensors
        if "blk" not in info.name
    }
    assert (types["output.weight"], types["token_embd.weight"]) == ("Q8_0", "Q5_0")
    assert 0 < mean_kl(*(predictions(Host(), path, ENGLISH)[1] for path in (tiny, small))) < 0.05
    tied = changed(tiny_checkpoint, tmp_path / "tied", {"tie_word_embeddings": True}, {"lm_head.weight": None})
    assert "also its output layer" in tmac_error(
        "pack", tied, "-o", small, "--output-type", "q8_0", "--embedding-type", "q4_0"
    )
    assert "is already packed" in tmac_error("pack", tiny, "-o", small, "--output-type", "q8_0")


def test_a_pickle_with_configs_saved_by_powershell_gives_the_same_file(tiny, tiny_checkpoint, tmp_path):
    import torch

    folder = shutil.copytree(tiny_checkpoint, tmp_path / tiny_checkpoint.name)
    tensors = {name: torch.from_numpy(x) for name, x in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    torch.save(tensors, folder / "gptq_model-2bit-64g.bin")
    text = json.dumps(json.loads((folder / "config.json").read_text()), indent=2)
    (folder / "config.json").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    tmac("pack", folder, "-o", tmp_path / "model.gguf")
    assert (tmp_path / "model.gguf").read_bytes() == tiny.read_bytes()


def test_a_float_checkpoint_needs_bits(hub_model, tmp_path):
    assert "--bits 4" in tmac_error("pack", hub_model, "-o", tmp_path / "model.gguf")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(hub_model, tmp_path, number):
    command = tmac_command("pack", hub_model, "--bits", 2, "-o", tmp_path / "model.gguf")
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: any(tmp_path.iterdir()))
        process.send_signal(number)
        errors = process.communicate()[1]
    assert process.returncode == 130 and "Traceback" not in errors and not any(tmp_path.iterdir())
