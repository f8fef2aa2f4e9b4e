"""Tiny random models of real architectures, saved as GPTQ checkpoints."""

import functools
import io
from pydoc_data.topics import topics

import numpy as np

from tests.support.weights import gptq_tensors, pack_rows, pack_whole_values, save_checkpoint, trained_weight

ENGLISH = " ".join(" ".join(topics[name].split()) for name in ("execmodel", "objects", "naming", "exceptions"))
TOKENS = 400
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama-2, a token more": {"bits": 2, "group_size": 128, "shards": 3, "vocab_size": 401, "num_key_value_heads": 4},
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


@functools.cache
def tokenizer():
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(ENGLISH.split(". ")),
        model_writer=model,
        vocab_size=TOKENS,
        model_type="bpe",
        byte_fallback=True,
        minloglevel=2,
    )
    return model.getvalue()


def tiny_model(
    folder,
    family="llama",
    *,
    bits=2,
    group_size=64,
    sym=False,
    v1=False,
    shards=1,
    seed=0,
    head=False,
    desc_act=False,
    layers=None,
    native=False,
    **changes,
):
    """Writes the checkpoint, and returns the same model, dequantized, in transformers.

    `head` quantizes lm_head. `layers` gives some their own bits and group size. `native` is EfficientQAT's format.
    """
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"vocab_size": TOKENS, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    rest = {"num_hidden_layers": 2, "max_position_embeddings": 4096, "tie_word_embeddings": False}
    config = AutoConfig.for_model(family, **sizes | tokens | rest | changes)
    model, rng, tensors = AutoModelForCausalLM.from_config(config).eval(), np.random.default_rng(seed), {}
    for name, parameter in model.named_parameters():
        shape = tuple(parameter.shape)
        if name.endswith("_proj.weight") or (head and name == "lm_head.weight"):
            own_bits, size = next((x for key, x in (layers or {}).items() if key in name), (bits, group_size))
            g_idx = rng.permutation(shape[1]) // size if desc_act else None
            weight = trained_weight(rng, *shape, own_bits, size or shape[1], sym, g_idx)
            values = weight.dequantize()
            tensors |= gptq_tensors(
                name.removesuffix(".weight"), weight, v1, pack_whole_values if native else pack_rows
            )
        else:
            # A large output layer makes the model sure of its tokens, as a trained one is.
            mean, spread = (1, 0.1) if "norm" in name else (0, 0.3 if "lm_head" in name else 1)
            values = tensors[name] = rng.normal(mean, spread, shape).astype(np.float16)
            if name == "lm_head.weight":
                values[:259] = values[TOKENS:] = 0  # it never chooses control tokens, lone bytes or padding
        parameter.data = torch.from_numpy(values.astype(np.float32))
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group_size or -1, "sym": sym}
    settings["checkpoint_format"] = "gptq" if v1 else "gptq_v2"
    described = config.to_dict() | {
        "architectures": [type(model).__name__],
        "quantization_config": None if native else settings,
    }
    save_checkpoint(folder, tensors, described, shards)
    (folder / "tokenizer.model").write_bytes(tokenizer())
    return model


def tiny_bitnet(folder, maker, linear_class=None):
    """As `tiny_model`. `maker` is "1bitLLM" or "Microsoft"; with a `linear_class`, the weights are stored packed."""
    import torch
    from transformers import BitNetConfig, BitNetForCausalLM

    sizes = {"hidden_size": 128, "intermediate_size": 352, "num_attention_heads": 4, "num_key_value_heads": 2}
    rest = {"vocab_size": TOKENS, "bos_token_id": 1, "eos_token_id": 2, "num_hidden_layers": 2}
    activation = "relu2" if maker == "Microsoft" else "silu"
    config = BitNetConfig(**sizes, **rest, hidden_act=activation, tie_word_embeddings=True)
    model, rng, tensors = BitNetForCausalLM(config).eval(), np.random.default_rng(0), {}
    for name, parameter in model.named_parameters():
        values = rng.normal(*((1, 0.1) if "norm" in name else (0, 0.15)), tuple(parameter.shape)).astype(np.float32)
        if maker == "1bitLLM":
            name = name.replace("attn_sub_norm", "inner_attn_ln").replace("ffn_sub_norm", "ffn_layernorm")
        tensors[name] = values
        if name.endswith("_proj.weight"):
            scale = np.abs(values).mean()
            signs = np.rint(values / scale).clip(-1, 1)
            values = signs * scale
            if linear_class:
                tensors[name] = sum(part << 2 * i for i, part in enumerate(np.split((signs + 1).astype("u1"), 4)))
                tensors[f"{name}_scale"] = np.array([1 / scale if linear_class == "bitlinear" else scale], "f4")
        parameter.data = torch.from_numpy(values)
    described = config.to_dict() | {
        "architectures": ["BitNetForCausalLM" if maker == "Microsoft" else "BitnetForCausalLM"]
    }
    if linear_class:
        described["quantization_config"] = {"quant_method": "bitnet", "linear_class": linear_class}
    save_checkpoint(folder, tensors, described | ({} if maker == "Microsoft" else {"model_type": "llama"}))
    (folder / "tokenizer.model").write_bytes(tokenizer())
    return model


def trained_model(folder, family="llama", steps=150, **changes):
    """A float model that has learnt a little of `ENGLISH`, which is also written beside it as text.txt."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"vocab_size": TOKENS, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    rest = {"num_hidden_layers": 3, "max_position_embeddings": 512, "tie_word_embeddings": True}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes | tokens | rest | changes))
    model.save_pretrained(folder)
    (folder / "tokenizer.model").write_bytes(tokenizer())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    (folder / "text.txt").write_text(ENGLISH)
    text = torch.tensor(AutoTokenizer.from_pretrained(folder)(ENGLISH).input_ids).unfold(0, 64, 1)
    optimizer = torch.optim.Adam(model.parameters(), 4e-3)
    for _ in range(steps):
        batch = text[torch.randint(len(text), (8,))]
        batch[:, 0] = 1
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder
