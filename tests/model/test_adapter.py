"""`--lora` with the folder that PEFT saves, against PEFT's own predictions."""

import json

import numpy as np
import peft
import pytest
import torch

from tests.support import tmac, tmac_error
from tests.support.families import float_model
from tests.support.logits import mean_kl, predictions
from tests.support.models import ENGLISH
from tmac_py import TmacError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.devices.local import Host
from tmac_py.llama_run.llama_quantize import float16_file
from tmac_py.model.argument import identify
from tmac_py.packing.adapter import as_gguf


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    kind = float_model(folder := tmp_path_factory.mktemp("base") / "model", "llama")
    return folder, kind, float16_file(Checkpoint(folder))


def adapted(base, folder, **settings):
    config = peft.LoraConfig(r=4, lora_alpha=2, target_modules="all-linear", init_lora_weights=False, **settings)
    model = peft.get_peft_model(base[1].from_pretrained(base[0], dtype=torch.float32), config)
    model.save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize("settings", [{}, {"use_rslora": True}, {"rank_pattern": {"q_proj": 16}}], ids=str)
def test_llama_cpp_predicts_what_peft_does(base, settings, tmp_path):
    model = adapted(base, tmp_path, **settings)
    flags = ["--lora", as_gguf(tmp_path, identify(base[2]), None)]
    tokens, found, _ = predictions(Host(), base[2], ENGLISH, window=32, flags=flags)

    def kl():
        with torch.no_grad():
            return mean_kl(model(torch.tensor(tokens)).logits.log_softmax(-1)[:, 16:-1].numpy(), np.asarray(found))

    with model.disable_adapter():
        without = kl()
    assert kl() < 1e-3 < without / 20


@pytest.mark.parametrize("module", ["embed_tokens", "lm_head"])
def test_an_adapter_of_a_tied_embedding_is_refused(module, tmp_path):
    kind = float_model(folder := tmp_path / "model", "llama", tie_word_embeddings=True)
    config = peft.LoraConfig(r=4, lora_alpha=2, target_modules=[module], init_lora_weights=False)
    peft.get_peft_model(kind.from_pretrained(folder), config).save_pretrained(tmp_path, save_embedding_layers=False)
    message = tmac_error("run", float16_file(Checkpoint(folder)), "-p", "a", "--lora", tmp_path)
    assert "also the output layer" in message and "merge_and_unload" in message


def test_run_takes_the_folder_or_a_file_in_it(base, tmp_path):
    adapted(base, tmp_path)
    usual = "run", base[2], "-p", "a name", "-n", 12, "--no-check"
    found = [tmac(*usual, "--lora", path).stdout for path in (tmp_path, tmp_path / "adapter_model.safetensors")]
    assert found[0] == found[1] != tmac(*usual).stdout
    config = json.loads((path := tmp_path / "adapter_config.json").read_text())
    path.write_text(json.dumps(config | {"base_model_name_or_path": "/content/gone"}))
    assert "Set base_model_name_or_path" in tmac_error(*usual, "--lora", tmp_path)
    assert as_gguf(tmp_path, identify(base[0]), None).is_file()  # a checkpoint has its own config


@pytest.mark.parametrize(
    "settings", [{"use_dora": True}, {"alpha_pattern": {"q_proj": 9}}, {"modules_to_save": ["norm"]}], ids=str
)
def test_what_llama_cpp_would_misapply_is_refused(base, settings, tmp_path):
    adapted(base, tmp_path, **settings)
    with pytest.raises(TmacError, match=f"whose {next(iter(settings))} is .*merge_and_unload"):
        as_gguf(tmp_path, identify(base[2]), None)
