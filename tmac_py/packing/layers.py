"""Which matrices of a checkpoint become INT_N, and how each is read."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tmac_py.checkpoints.checkpoint import GPTQ_PARTS, Checkpoint
from tmac_py.checkpoints.store import FLOAT_TYPES
from tmac_py.codegen.schedule import KernelFormat
from tmac_py.errors import InputError
from tmac_py.specs import WeightSpec
from tmac_py.weights import QuantizedWeight

EMBEDDING = "model.embed_tokens.weight"
_NORMS = ("input_layernorm", "post_attention_layernorm")
_SEPARATE = (*(f"self_attn.{x}_proj" for x in "qkvo"), *(f"mlp.{x}_proj" for x in ("gate", "up", "down")))
_FUSED = ("self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj")
_PROJECTIONS = {
    **{f"{family}ForCausalLM": _SEPARATE for family in ("Llama", "LLaMA", "Mistral", "Qwen2", "Qwen3")},
    "Phi3ForCausalLM": _FUSED,
}


@dataclass(frozen=True, slots=True)
class Layer:
    spec: WeightSpec
    load: Callable[[], QuantizedWeight]


def architecture_of(checkpoint: Checkpoint) -> str:
    if not checkpoint.config:
        raise InputError(f"{checkpoint.folder} has no config.json", "Give the folder of a whole checkpoint")
    names = checkpoint.config.get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else "not named in config.json"
    if name not in _PROJECTIONS:
        raise InputError(
            f"Unsupported checkpoint: its architecture is {name}", "Use a Llama, Mistral, Qwen2, Qwen3 or Phi-3 model"
        )
    return name


def _projection_names(checkpoint: Checkpoint) -> list[str]:
    """Also checks that nothing that the model needs is missing."""
    projections, blocks = _PROJECTIONS[architecture_of(checkpoint)], checkpoint.config.get("num_hidden_layers")
    stored = {int(match[1]) for name in checkpoint.store.index if (match := re.match(r"model\.layers\.(\d+)\.", name))}
    if not isinstance(blocks, int) or len(stored) != blocks:
        raise InputError(
            f"config.json gives num_hidden_layers as {blocks!r}, and the checkpoint holds {len(stored)}",
            "Download all of its files again",
        )
    names = [f"model.layers.{block}.{projection}" for block in range(blocks) for projection in projections]
    needed = [*names, *(f"model.layers.{block}.{norm}" for block in range(blocks) for norm in _NORMS)]
    needed += [
        "model.norm",
        "model.embed_tokens",
        *([] if checkpoint.config.get("tie_word_embeddings", True) else ["lm_head"]),
    ]
    for name in needed:
        if name not in checkpoint and f"{name}.weight" not in checkpoint.store.index:
            raise InputError(f"The checkpoint lacks {name}.weight", "Download all of its files again")
    return names


def float_tensors(checkpoint: Checkpoint) -> list[str]:
    """Every stored tensor that is not part of a GPTQ layer."""
    names = [name for name in checkpoint.store.index if name.rpartition(".")[2] not in GPTQ_PARTS]
    for name in names:
        if (dtype := checkpoint.store.index[name].dtype) not in FLOAT_TYPES:
            raise InputError(f"Unsupported checkpoint: {name} is {dtype}", "Use a GPTQ, float16 or bfloat16 release")
    return names


def _rounded_layers(checkpoint: Checkpoint, names: list[str], bits: int, group_size: int | None) -> dict[str, Layer]:
    from tmac_py.quantizers.nearest import fitting_group_size, round_to_nearest

    shapes = {name: checkpoint.store.index[f"{name}.weight"].shape for name in names}
    size = fitting_group_size((shape[-1] for shape in shapes.values()), group_size)

    def load(name: str) -> QuantizedWeight:
        try:
            return round_to_nearest(checkpoint.store.read(f"{name}.weight"), bits, size)
        except InputError as error:
            raise InputError(f"In {name}: {error.cause}", error.fix) from None

    return {
        name: Layer(
            WeightSpec(rows=shape[0], cols=shape[-1], bits=bits, group_size=size, zeros=True), partial(load, name)
        )
        for name, shape in shapes.items()
    }


def _gptq_layers(
    checkpoint: Checkpoint, names: list[str], bits: int | None, group_size: int | None
) -> dict[str, Layer]:
    specs = {name: checkpoint.spec(name) for name in names if name in checkpoint}
    if not specs:
        raise InputError(f"{checkpoint.folder} is a float checkpoint", "Say how to quantize it, as with --bits 4")
    for spec in specs.values():
        if bits not in (None, spec.bits) or group_size not in (None, spec.group_size):
            raise InputError(
                f"The checkpoint is already quantized ({spec}), and tmac never requantizes",
                "Leave out --bits and --group-size",
            )
    # T-MAC's kcfg has one section per shape, so tensors of a shape all carry zeros if one does.
    with_zeros = {spec for spec in specs.values() if spec.zeros}
    return {
        name: Layer(replace(spec, zeros=replace(spec, zeros=True) in with_zeros), partial(checkpoint.__getitem__, name))
        for name, spec in specs.items()
    }


def _check_widths(checkpoint: Checkpoint, layers: dict[str, Layer]) -> None:
    """A config.json of another model would otherwise show only when llama.cpp loads the result."""
    rows, cols = checkpoint.config.get("hidden_size"), checkpoint.config.get("intermediate_size")
    for name, layer in layers.items():
        if name.endswith("down_proj") and (layer.spec.rows, layer.spec.cols) != (rows, cols):
            raise InputError(
                f"{name} is {layer.spec.rows} x {layer.spec.cols}, and config.json implies {rows} x {cols}",
                "Use this checkpoint's own config.json",
            )


def int_n_layers(checkpoint: Checkpoint, bits: int | None, group_size: int | None) -> dict[str, Layer]:
    """By module name. The embedding and the output layer are never among them."""
    names = _projection_names(checkpoint)
    float_tensors(checkpoint)
    if bits and not checkpoint:
        layers = _rounded_layers(checkpoint, names, bits, group_size)
    else:
        layers = _gptq_layers(checkpoint, names, bits, group_size)
    _check_widths(checkpoint, layers)
    for layer in layers.values():
        KernelFormat.of(layer.spec)
    return layers
