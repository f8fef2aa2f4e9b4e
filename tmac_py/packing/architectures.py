"""The architectures that can be packed, and what a checkpoint of each must hold."""

import re

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints import bitnet
from tmac_py.checkpoints.checkpoint import Checkpoint

EMBEDDING, OUTPUT = "model.embed_tokens", "lm_head"
_NORMS = ("input_layernorm", "post_attention_layernorm")
_SEPARATE = (*(f"self_attn.{x}_proj" for x in "qkvo"), *(f"mlp.{x}_proj" for x in ("gate", "up", "down")))
_FUSED = ("self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj")
_PROJECTIONS = {
    **{f"{family}ForCausalLM": _SEPARATE for family in ("Llama", "LLaMA", "Mistral", "Qwen2", "Qwen3")},
    **dict.fromkeys(bitnet.ARCHITECTURES, _SEPARATE),
    "Phi3ForCausalLM": _FUSED,
}


def is_supported(checkpoint: Checkpoint) -> bool:
    return checkpoint.architecture in _PROJECTIONS


def architecture_of(checkpoint: Checkpoint) -> str:
    if not checkpoint.config:
        raise InputError(f"{checkpoint.folder} has no config.json", "Copy it and the tokenizer from the base model")
    if (name := checkpoint.architecture or "not named in config.json") not in _PROJECTIONS:
        raise InputError(
            f"Unsupported checkpoint: its architecture is {name}",
            "Use a Llama, Mistral, Qwen2, Qwen3, Phi-3 or BitNet model",
        )
    return name


def projection_names(checkpoint: Checkpoint) -> list[str]:
    """Also checks that nothing that the model needs is missing."""
    projections, blocks = _PROJECTIONS[architecture_of(checkpoint)], checkpoint.config.get("num_hidden_layers")
    stored = {int(match[1]) for name in checkpoint.store.index if (match := re.match(r"model\.layers\.(\d+)\.", name))}
    if not isinstance(blocks, int) or len(stored) != blocks:
        raise InputError(
            f"config.json gives num_hidden_layers as {blocks!r}, and the checkpoint holds {len(stored)}",
            "Use this checkpoint's own config.json, or download the files that are missing",
        )
    names = [f"model.layers.{block}.{projection}" for block in range(blocks) for projection in projections]
    needed = [*names, *(f"model.layers.{block}.{norm}" for block in range(blocks) for norm in _NORMS)]
    needed += ["model.norm", EMBEDDING, *([] if checkpoint.config.get("tie_word_embeddings", True) else [OUTPUT])]
    for name in needed:
        if name not in checkpoint and f"{name}.weight" not in checkpoint.store.index:
            raise InputError(f"The checkpoint lacks {name}.weight", "Download all of its files again")
    return names


def vocabulary_size(checkpoint: Checkpoint) -> int:
    """config.json may not count tokens that were added, as in EfficientQAT's Llama-2."""
    projection_names(checkpoint)
    if EMBEDDING in checkpoint:
        return checkpoint.info(EMBEDDING).rows
    return checkpoint.store.index[f"{EMBEDDING}.weight"].shape[0]


def has_own_output(checkpoint: Checkpoint) -> bool:
    """A pickle stores a tied output layer under both of its names."""
    store, names = checkpoint.store, (f"{OUTPUT}.weight", f"{EMBEDDING}.weight")
    is_copy = (
        checkpoint.config.get("tie_word_embeddings") is not False or checkpoint.architecture in bitnet.ARCHITECTURES
    )
    is_copy = (
        is_copy
        and all(name in store.index for name in names)
        and np.array_equal(store.read(names[0]), store.read(names[1]))
    )
    is_own = OUTPUT in checkpoint or (names[0] in store.index and not is_copy)
    if is_own and checkpoint.architecture in bitnet.ARCHITECTURES:
        raise InputError(
            "Unsupported checkpoint: a BitNet with an output layer of its own, which llama.cpp's graph lacks",
            "Use one whose output is tied to its embedding",
        )
    return is_own


def unusual_activation(checkpoint: Checkpoint) -> str | None:
    """None for SiLU, which llama.cpp's graphs have built in."""
    usual = "relu2" if checkpoint.architecture == "BitNetForCausalLM" else "silu"
    name = str(checkpoint.config.get("hidden_act") or usual).lower()
    if name not in ("silu", "swish") and not (name == "relu2" and checkpoint.architecture in bitnet.ARCHITECTURES):
        raise InputError(f"Unsupported checkpoint: its hidden_act is {name}", "Use a model with SiLU, or a BitNet")
    return name if name == "relu2" else None
