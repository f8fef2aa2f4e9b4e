"""A transformers model without weights, and filling parts of it from a checkpoint."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.modelling import model_without_weights
from tmac_py.packing.architectures import OUTPUT, has_own_output, projection_names, vocabulary_size
from tmac_py.packing.matrices import float_tensors
from tmac_py.values.weights import Array, QuantizedWeight

MakeLinear = Callable[[QuantizedWeight, Tensor | None], nn.Module]
"""From a layer's weight and bias."""


def block_name(index: int) -> str:
    return f"model.layers.{index}"


def tensor_of(array: Array) -> Tensor:
    """A copy. torch cannot read NumPy's bfloat16."""
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(array)


def float_linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias, requires_grad=False)
    return linear


def dequantized_linear(weight: QuantizedWeight, bias: Tensor | None) -> nn.Module:
    return float_linear(torch.from_numpy(weight.dequantize()), bias)


def _settings(checkpoint: Checkpoint) -> dict[str, Any]:
    settings = {key: value for key, value in checkpoint.config.items() if key != "quantization_config"}
    if checkpoint.architecture == "BitnetForCausalLM":
        raise InputError(
            "transformers has no class for 1bitLLM's BitNet, and tmac never runs a checkpoint's own code",
            "Use `tmac run`, or Microsoft's BitNet",
        )
    projection_names(checkpoint)
    rows = vocabulary_size(checkpoint)
    return settings | {"vocab_size": rows, "tie_word_embeddings": not has_own_output(checkpoint)}


def empty_model(checkpoint: Checkpoint) -> Any:
    settings = _settings(checkpoint)
    float_tensors(checkpoint)
    return model_without_weights(settings)


def _check_shape(name: str, found: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if tuple(found) != tuple(expected):
        raise InputError(
            f"{name} has shape {tuple(found)}, and config.json implies {tuple(expected)}",
            "Use this checkpoint's own config.json",
        )


def _read(checkpoint: Checkpoint, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if name not in checkpoint.store.index:
        raise InputError(f"The checkpoint lacks {name}", "Download all of its files again")
    _check_shape(name, checkpoint.store.index[name].shape, shape)
    tensor = tensor_of(checkpoint.store.read(name)).to(dtype)
    if not all(end.isfinite() for end in tensor.aminmax()):
        raise InputError(f"{name} has values that are NaN or too large for {dtype}", "Download the checkpoint again")
    return tensor


def fill(
    module: nn.Module, name: str, checkpoint: Checkpoint, make_linear: MakeLinear, dtype: torch.dtype = torch.float32
) -> nn.Module:
    """The module with its weights: itself, or what takes its place if it is a quantized layer."""
    if isinstance(module, nn.Linear):
        has_bias = module.bias is not None or f"{name}.bias" in checkpoint.store.index
        bias = _read(checkpoint, f"{name}.bias", (module.out_features,), dtype) if has_bias else None
        if bias is not None and module.bias is None and not bias.any():  # AutoGPTQ gives every layer one
            bias = None
        if name in checkpoint:
            weight = checkpoint[name]
            _check_shape(name, weight.shape, module.weight.shape)
            return make_linear(weight, bias)
        return float_linear(_read(checkpoint, f"{name}.weight", module.weight.shape, dtype), bias)
    for part, empty in list(module.named_parameters(recurse=False)):
        values = _read(checkpoint, f"{name}.{part}", empty.shape, dtype)
        module.register_parameter(part, nn.Parameter(values, requires_grad=False))
    for part, child in list(module.named_children()):
        module.add_module(part, fill(child, f"{name}.{part}", checkpoint, make_linear, dtype))
    return module


def fill_ends(model: Any, checkpoint: Checkpoint, make_linear: MakeLinear, dtype: torch.dtype = torch.float32) -> None:
    """Everything but the blocks."""
    for part in ("embed_tokens", "norm"):
        fill(getattr(model.model, part), f"model.{part}", checkpoint, make_linear, dtype)
    if model.config.tie_word_embeddings:
        model.lm_head.weight = model.model.embed_tokens.weight
    else:
        model.lm_head = fill(model.lm_head, OUTPUT, checkpoint, make_linear, dtype)


def filled_model(checkpoint: Checkpoint, make_linear: MakeLinear, dtype: torch.dtype) -> Any:
    model = empty_model(checkpoint)
    fill_ends(model, checkpoint, make_linear, dtype)
    with bar("Loading", len(model.model.layers), unit="block", leave=False) as progress:
        for index, block in enumerate(model.model.layers):
            fill(block, block_name(index), checkpoint, make_linear, dtype)
            progress.update()
    model.config.dtype = dtype
    return model
