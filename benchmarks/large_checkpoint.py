"""A 2-bit GPTQ checkpoint of Llama-2-7B's shapes, with random weights."""

import numpy as np
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests.support.models import tokenizer
from tests.support.weights import save_checkpoint

BLOCKS, WIDTH, FFN, VOCABULARY = 32, 4096, 11008, 32001


def write_checkpoint(folder, blocks=BLOCKS):
    rng = np.random.default_rng(0)

    def layer(rows, cols):
        return {
            "qweight": rng.integers(-(2**31), 2**31, (cols // 16, rows), np.int32),
            "qzeros": rng.choice([0x66666666, 0x69696969], (cols // 128, rows // 16)).astype(np.int32),
            "scales": rng.uniform(0.005, 0.01, (cols // 128, rows)).astype(np.float16),
            "g_idx": np.arange(cols, dtype=np.int32) // 128,
        }

    layers = dict.fromkeys((f"self_attn.{x}_proj" for x in "qkvo"), layer(WIDTH, WIDTH))
    layers |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), layer(FFN, WIDTH)) | {"mlp.down_proj": layer(WIDTH, FFN)}
    norm, embedding = np.ones(WIDTH, np.float16), (0.02 * rng.standard_normal((VOCABULARY, WIDTH), "f4")).astype("f2")
    layers |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), {"weight": norm})  # noqa: RUF024
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": embedding, "model.norm.weight": norm}
    for block in range(blocks):
        tensors |= {f"model.layers.{block}.{name}.{k}": v for name, parts in layers.items() for k, v in parts.items()}
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": blocks}
    config |= {"hidden_size": WIDTH, "intermediate_size": FFN, "num_attention_heads": 32, "vocab_size": VOCABULARY}
    config["quantization_config"] = {"bits": 2, "group_size": 128, "sym": False, "checkpoint_format": "gptq_v2"}
    pieces = ModelProto.FromString(tokenizer())
    for index in range(len(pieces.pieces), VOCABULARY):
        pieces.pieces.add(piece=chr(0x20000 + index), score=-1e4)
    (save_checkpoint(folder, tensors, config) / "tokenizer.model").write_bytes(pieces.SerializeToString())
