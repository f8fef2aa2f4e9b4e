"""From a checkpoint through llama.cpp on the kernels, against transformers with the same weights."""

import numpy as np
import pytest

from tests.support import tmac
from tests.support.logits import mean_kl, predictions
from tests.support.models import ENGLISH, tiny_bitnet, tiny_model
from tmac_py.devices.local import Host
from tmac_py.intn.model_file import open_model

LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama-2, 32001 tokens": {"bits": 2, "group_size": 128, "shards": 3, "vocab_size": 32001, "num_key_value_heads": 4},
    "llama-3": {"bits": 3, "group_size": 32, "v1": True, "rope_parameters": LLAMA_3_ROPE, "attention_bias": True},
    "mistral": {"family": "mistral", "bits": 4, "group_size": None, "sym": True, "v1": True, "head": True},
    "qwen2": {"family": "qwen2", "bits": 4},
    "qwen3": {"family": "qwen3", "bits": 2, "head_dim": 64},
    "phi-3": {"family": "phi3", "bits": 3, "sym": True, "sliding_window": 2047},
    "desc_act": {"bits": 4, "group_size": 32, "v1": True, "desc_act": True, "head": True},
    "mixed widths": {
        "layers": {"0.mlp": (3, 32), "1.mlp.down": (4, None), "v_proj": (8, 64), "1.self_attn.q": (2, 128)}
    },
    "EfficientQAT native": {"bits": 3, "native": True},
    "BitNet, 1bitLLM": {"maker": "1bitLLM"},
    "BitNet, Microsoft, latent": {"maker": "Microsoft"},
    "BitNet, Microsoft, packed": {"maker": "Microsoft", "linear_class": "autobitlinear"},
}
NOT_FOR_T_MAC = ("mistral", "desc_act", "mixed widths", "BitNet, Microsoft, latent", "BitNet, Microsoft, packed")


@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_transformers(name, tmp_path):
    import torch

    model = (tiny_bitnet if "BitNet" in name else tiny_model)(tmp_path / "checkpoint", **MODELS[name])
    said = tmac("pack", tmp_path / "checkpoint", "-o", tmp_path / "model.gguf").stderr
    packed = open_model(tmp_path / "model.gguf")
    is_marked = {info.type_id > 39 for info in packed.container.tensors if info.name in packed.layouts}
    assert is_marked == {name in NOT_FOR_T_MAC} == {"T-MAC's would misread it" in said}
    tokens, found, log = predictions(Host(), tmp_path / "model.gguf", ENGLISH)
    with torch.no_grad():
        expected = model(torch.from_numpy(tokens).long()).logits.log_softmax(-1).numpy()[:, 64:-1]
    count = 8 if name == "phi-3" else 14 + MODELS[name].get("head", 0)
    assert f"{count} of {count} INT_N tensors are on the lookup-table kernels" in log
    assert abs(mean_kl(expected, found)) <= 0.01
    assert mean_kl(expected, np.roll(found, 1, axis=1)) > 0.1  # the model is sharp enough for that to mean something
