"""The tensors that a checkpoint must have. Any architecture may be packed; the common dense ones get earlier checks."""

import re
from collections.abc import Iterable

import numpy as np
from gguf import MODEL_TENSOR, TensorNameMap

from tmac_py.base.errors import InputError
from tmac_py.checkpoints import bitnet
from tmac_py.checkpoints.checkpoint import Checkpoint

EMBEDDING, OUTPUT = "model.embed_tokens", "lm_head"
BITNET_NORMS = {"attn_sub_norm": "inner_attn_ln", "ffn_sub_norm": "ffn_layernorm"}
"""transformers' names, and 1bitLLM's, which are those that llama.cpp's converter knows."""
_NORMS = ("input_layernorm", "post_attention_layernorm")
_SEPARATE = (*(f"self_attn.{x}_proj" for x in "qkvo"), *(f"mlp.{x}_proj" for x in ("gate", "up", "down")))
_FUSED = ("self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj")
_PROJECTIONS = {
    **{f"{family}ForCausalLM": _SEPARATE for family in ("Llama", "LLaMA", "Mistral", "Qwen2", "Qwen3")},
    **dict.fromkeys(bitnet.ARCHITECTURES, _SEPARATE),
    "Phi3ForCausalLM": _FUSED,
}


def architecture_of(checkpoint: Checkpoint) -> str:
    if not checkpoint.config:
        raise InputError(f"{checkpoint.folder} has no config.json", "Copy it and the tokenizer from the base model")
    if not checkpoint.architecture:
        raise InputError("Unsupported checkpoint: its architecture is not named in config.json", "Add `architectures`")
    return checkpoint.architecture


def _holds(checkpoint: Checkpoint, module: str) -> bool:
    return module in checkpoint or f"{module}.weight" in checkpoint.store.index


def _module_for(checkpoint: Checkpoint, role: MODEL_TENSOR, usual: str) -> str:
    return next((name for name in (usual, *TensorNameMap.mappings_cfg[role]) if _holds(checkpoint, name)), usual)


def embedding_module(checkpoint: Checkpoint) -> str:
    return _module_for(checkpoint, MODEL_TENSOR.TOKEN_EMBD, EMBEDDING)


def output_module(checkpoint: Checkpoint) -> str:
    return _module_for(checkpoint, MODEL_TENSOR.OUTPUT, OUTPUT)


def _require(checkpoint: Checkpoint, modules: Iterable[str]) -> None:
    for module in modules:
        if not _holds(checkpoint, module):
            raise InputError(f"The checkpoint lacks {module}.weight", "Download all of its files again")


def _shape(checkpoint: Checkpoint, module: str) -> tuple[int, ...]:
    if module in checkpoint:
        return (info := checkpoint.info(module)).rows, info.cols
    return checkpoint.store.index[f"{module}.weight"].shape


def _projection_names(checkpoint: Checkpoint) -> list[str]:
    """Of a plain dense model. Also checks that nothing is missing."""
    projections = _PROJECTIONS[architecture_of(checkpoint)]
    blocks = checkpoint.config.get("num_hidden_layers")
    stored = {int(match[1]) for name in checkpoint.store.index if (match := re.match(r"model\.layers\.(\d+)\.", name))}
    if not isinstance(blocks, int) or len(stored) != blocks:
        raise InputError(
            f"config.json gives num_hidden_layers as {blocks!r}, and the checkpoint holds {len(stored)}",
            "Use this checkpoint's own config.json, or download the files that are missing",
        )
    names = [f"model.layers.{block}.{projection}" for block in range(blocks) for projection in projections]
    norms = [f"model.layers.{block}.{norm}" for block in range(blocks) for norm in _NORMS]
    _require(checkpoint, [*names, *norms, "model.norm", EMBEDDING])
    _require(checkpoint, [] if checkpoint.config.get("tie_word_embeddings", True) else [OUTPUT])
    return names


def check_complete(checkpoint: Checkpoint) -> None:
    """As far as is known beforehand. What else is missing shows when the checkpoint is run in transformers."""
    is_dense = architecture_of(checkpoint) in _PROJECTIONS
    checkpoint.store.check_whole()
    implied = checkpoint.config.get("hidden_size"), checkpoint.config.get("intermediate_size")
    for name in _projection_names(checkpoint) if is_dense else ():
        if name.endswith("down_proj") and (shape := _shape(checkpoint, name)) != implied:
            raise InputError(
                f"{name} is {' x '.join(map(str, shape))}, and config.json implies {implied[0]} x {implied[1]}",
                "Use this checkpoint's own config.json",
            )
    is_tied = checkpoint.config.get("tie_word_embeddings") is not False
    _require(checkpoint, [embedding_module(checkpoint), *([] if is_tied else [output_module(checkpoint)])])


def vocabulary_size(checkpoint: Checkpoint) -> int:
    """config.json may not count tokens that were added, as in EfficientQAT's Llama-2."""
    _require(checkpoint, [module := embedding_module(checkpoint)])
    return _shape(checkpoint, module)[0]


def has_own_output(checkpoint: Checkpoint) -> bool:
    """A pickle stores a tied output layer under both of its names."""
    store, output = checkpoint.store, output_module(checkpoint)
    names = f"{output}.weight", f"{embedding_module(checkpoint)}.weight"
    is_copy = (
        checkpoint.config.get("tie_word_embeddings") is not False or checkpoint.architecture in bitnet.ARCHITECTURES
    )
    is_copy = (
        is_copy
        and all(name in store.index for name in names)
        and np.array_equal(store.read(names[0]), store.read(names[1]))
    )
    is_own = output in checkpoint or (names[0] in store.index and not is_copy)
    if is_own and checkpoint.architecture in bitnet.ARCHITECTURES:
        raise InputError(
            "Unsupported checkpoint: a BitNet with an output layer of its own, which llama.cpp's graph lacks",
            "Use one whose output is tied to its embedding",
        )
    return is_own


def unusual_activation(checkpoint: Checkpoint) -> str | None:
    """None for SiLU, which llama.cpp's graphs of the plain dense models have built in."""
    if checkpoint.architecture not in _PROJECTIONS:
        return None
    usual = "relu2" if checkpoint.architecture == "BitNetForCausalLM" else "silu"
    name = str(checkpoint.config.get("hidden_act") or usual).lower()
    if name not in ("silu", "swish") and not (name == "relu2" and checkpoint.architecture in bitnet.ARCHITECTURES):
        raise InputError(f"Unsupported checkpoint: its hidden_act is {name}", "Use a model with SiLU, or a BitNet")
    return name if name == "relu2" else None
