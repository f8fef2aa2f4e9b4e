"""Tiny random models of real architectures, saved as GPTQ checkpoints."""

import functools
import io
from pydoc_data.topics import topics

import numpy as np

from tests.support.weights import gptq_tensors, save_checkpoint
from tmac_py import QuantizedWeight

ENGLISH = " ".join(" ".join(topics[name].split()) for name in ("execmodel", "objects", "naming", "exceptions"))
TOKENS = 400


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
    folder, family="llama", *, bits=2, group_size=64, sym=False, v1=False, shards=1, seed=0, head=False, **changes
):
    """Writes the checkpoint, and returns the same model, dequantized, in transformers. `head` quantizes lm_head."""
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
            groups = (shape[0], shape[1] // (group_size or shape[1]))
            zero_points = 2 ** (bits - 1) - (0 if sym else rng.integers(0, 2, groups)) + np.zeros(groups, int)
            codes = np.repeat(zero_points, shape[1] // groups[1], 1) + rng.normal(0, 2**bits / 5, shape).round()
            scales = (rng.uniform(3, 6, groups) / 2**bits / shape[1] ** 0.5).astype(np.float16)
            weight = QuantizedWeight(codes.clip(0, 2**bits - 1).astype(np.uint8), scales, zero_points, bits)
            values = weight.dequantize()
            tensors |= gptq_tensors(name.removesuffix(".weight"), weight, v1)
        else:
            # A large output layer makes the model sure of its tokens, as a trained one is.
            mean, spread = (1, 0.1) if "norm" in name else (0, 0.3 if "lm_head" in name else 1)
            values = tensors[name] = rng.normal(mean, spread, shape).astype(np.float16)
            if name == "lm_head.weight":
                values[:259] = values[TOKENS:] = 0  # it never chooses control tokens, lone bytes or padding
        parameter.data = torch.from_numpy(values.astype(np.float32))
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group_size or -1, "sym": sym}
    settings["checkpoint_format"] = "gptq" if v1 else "gptq_v2"
    described = config.to_dict() | {"architectures": [type(model).__name__], "quantization_config": settings}
    save_checkpoint(folder, tensors, described, shards)
    (folder / "tokenizer.model").write_bytes(tokenizer())
    return model
