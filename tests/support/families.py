"""Tiny random models of today's architectures, as transformers saves them, and the same as GPTQ checkpoints."""

import json
import re

import numpy as np
from safetensors.numpy import load_file

from tests.support.models import TOKENS, tokenizer
from tests.support.weights import gptq_tensors, save_checkpoint, trained_weight

_SIZES = {
    **{"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2},
    **{"vocab_size": TOKENS, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "num_hidden_layers": 2},
    **{"max_position_embeddings": 4096, "tie_word_embeddings": False},
}
_SLIDING = ["sliding_attention"] * 5 + ["full_attention"]  # llama.cpp's Gemma 3 knows no other pattern
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
_QWEN_3_5 = {
    **{"num_hidden_layers": 4, "head_dim": 64, "linear_key_head_dim": 32, "linear_value_head_dim": 32},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [3, 3, 2]},
}
_GEMMA_3 = {"num_hidden_layers": 6, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
FAMILIES = {
    "gemma3_text": _GEMMA_3 | {"layer_types": _SLIDING, "tie_word_embeddings": True},
    "gemma4_text": {
        **{"num_hidden_layers": 4, "head_dim": 32, "global_head_dim": 64, "sliding_window": 16},
        **{"layer_types": _SLIDING[-2:] * 2, "num_kv_shared_layers": 2, "use_double_wide_mlp": True},
        **{"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": TOKENS, "tie_word_embeddings": True},
        "final_logit_softcapping": 30.0,
    },
    "qwen3_5_text": _QWEN_3_5,
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False, "tie_word_embeddings": True},
    "smollm3": {"num_hidden_layers": 4},
    "granite": {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.1},
    "qwen3_moe": _EXPERTS | {"num_experts": 4, "head_dim": 32, "norm_topk_prob": True},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": None},
    "granitemoe": {"num_local_experts": 4, "num_experts_per_tok": 2, "attention_multiplier": 0.1},
    "gpt2": {"tie_word_embeddings": True, "n_ctx": 256, "max_position_embeddings": 256},
    "llama": {},
}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
WRAPPERS = {
    "gemma3": ("gemma3_text", _VISION | {"image_size": 32, "patch_size": 8}),
    "qwen3_5": ("qwen3_5_text", _VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 128}),
}
_QUANTIZED = re.compile(r"(?!.*vis).*layers\.\d+\..*(_proj\w*|\.w[123])\.weight")


def float_model(folder, family, on_grid=False, **changes):
    """Saves it in float16, and returns its class. With `on_grid`, 4 bits hold its matrices exactly."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    torch.manual_seed(0)
    text_family, vision = WRAPPERS.get(family, (family, None))
    settings, models = _SIZES | FAMILIES[text_family] | changes, AutoModelForCausalLM
    if vision:
        settings = {
            "text_config": settings,
            "vision_config": vision,
            "tie_word_embeddings": settings["tie_word_embeddings"],
        }
        models = AutoModelForImageTextToText
    model = models.from_config(AutoConfig.for_model(family, **settings))
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # a state that forgets at once would leave its norm only noise to amplify
            parameter.data.normal_(-4, 0.3)
        elif parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
        else:  # a large output layer makes the model sure of its tokens, as a trained one is
            is_end = re.search("lm_head|embed_tokens|wte", name)
            parameter.data.normal_(0, 0.2 if is_end else parameter.shape[-1] ** -0.5)
            if on_grid:
                parameter.data = (32 * parameter.data).round().clip(-7, 7) / 32
    model.half().save_pretrained(folder)
    (folder / "tokenizer.model").write_bytes(tokenizer())
    return type(model)


def gptq_model(folder, family, bits=4, group_size=64, sym=False, **changes):
    """Writes the checkpoint, and returns the same model, dequantized, as transformers itself loads it."""
    import torch

    floats = folder.with_name(f"{folder.name}-float")
    kind, rng, tensors = float_model(floats, family, **changes), np.random.default_rng(0), {}
    stored, config = load_file(floats / "model.safetensors"), json.loads((floats / "config.json").read_text())
    for name, values in stored.items():
        if _QUANTIZED.fullmatch(name) and values.ndim == 2 and len(values) % 32 == 0:
            weight = trained_weight(rng, *values.shape, bits, group_size, sym)
            tensors |= gptq_tensors(name.removesuffix(".weight"), weight)
            stored[name] = weight.dequantize()
        else:
            tensors[name] = values
    save_checkpoint(floats, stored, config)
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group_size, "checkpoint_format": "gptq_v2"}
    save_checkpoint(folder, tensors, config | {"quantization_config": settings})
    (folder / "tokenizer.model").write_bytes(tokenizer())
    return kind.from_pretrained(floats, dtype=torch.float32).eval()
