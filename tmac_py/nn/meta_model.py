"""A transformers model on torch's meta device, and filling parts of it from a checkpoint."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.hf_model import model_without_weights
from tmac_py.convert.architectures import check_complete, has_own_output, vocabulary_size
from tmac_py.convert.matrices import float_tensors, key_of
from tmac_py.nn.experts import Experts, Stack, holds_experts, is_usual_mixture
from tmac_py.nn.rotation import rotator_for, with_rotation
from tmac_py.values.weights import Array, QuantizedWeight
from tmac_py.witness.parameter_map import parameter_makers

MakeLinear = Callable[[QuantizedWeight, Tensor | None], nn.Module]
"""From a layer's weight and bias."""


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


def linear_shape(module: Any) -> tuple[int, int] | None:
    """Outputs and inputs, if it is a linear layer. GPT-2's hold their weights the other way round."""
    if isinstance(module, Conv1D):
        return module.nf, module.nx
    return (module.out_features, module.in_features) if isinstance(module, nn.Linear) else None


def _settings(checkpoint: Checkpoint) -> dict[str, Any]:
    settings = {key: value for key, value in checkpoint.config.items() if not key.startswith("quantization")}
    if checkpoint.architecture == "BitnetForCausalLM":
        raise InputError(
            "transformers has no class for 1bitLLM's BitNet, and tmac never runs a checkpoint's own code",
            "Use `tmac run`, or Microsoft's BitNet",
        )
    check_complete(checkpoint)
    rows = vocabulary_size(checkpoint)
    return settings | {"vocab_size": rows, "tie_word_embeddings": not has_own_output(checkpoint)}


def _check_shape(name: str, found: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if tuple(found) != tuple(expected):
        raise InputError(
            f"{name} has shape {tuple(found)}, and config.json implies {tuple(expected)}",
            "Use this checkpoint's own config.json",
        )


class MetaModel:
    """Modules go by their names in the model, which a checkpoint may spell in another way."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        make_linear: MakeLinear = dequantized_linear,
        dtype: torch.dtype = torch.float32,
        attention: str | None = None,
    ) -> None:
        self.checkpoint, self._make_linear, self._dtype = checkpoint, make_linear, dtype
        settings, stored = _settings(checkpoint), [*float_tensors(checkpoint), *(f"{x}.weight" for x in checkpoint)]
        self.model = model_without_weights(settings, attention)
        self._makers, modules = parameter_makers(self.model, stored), dict(self.model.named_modules())
        lists = [name for name, module in modules.items() if isinstance(module, nn.ModuleList)]
        lists = [name for name in lists if len(modules[name]) == self.model.config.num_hidden_layers]
        mixtures = {name: module for name, module in modules.items() if holds_experts(module)}
        is_assembled = any(callable(x) and name.rpartition(".")[0] not in mixtures for name, x in self._makers.items())
        is_odd = not all(map(is_usual_mixture, mixtures.values())) or (checkpoint and mixtures)
        if is_odd or is_assembled or not lists:
            raise InputError(
                f"Unsupported checkpoint: its architecture is {checkpoint.architecture}, which tmac packs and runs but "
                "does not load in torch",
                "For this, use a model with one list of blocks, whose experts, if it has any, are plain float layers",
            )
        for name, module in mixtures.items():
            self.model.set_submodule(name, Experts(module))
        self.stacks = {name: x for name, x in self.model.named_modules() if isinstance(x, Stack)}
        self.blocks_name: str = lists[0]
        self.head_name: str = next(name for name, x in modules.items() if x is self.model.get_output_embeddings())
        self.embedding_name: str = next(name for name, x in modules.items() if x is self.model.get_input_embeddings())

    @property
    def blocks(self) -> nn.ModuleList:
        blocks: nn.ModuleList = self.model.get_submodule(self.blocks_name)
        return blocks

    def _stored(self, name: str) -> str:
        return maker if isinstance(maker := self._makers.get(name), str) else name

    def stored_module(self, name: str) -> str:
        stack, _, number = name.rpartition(".")
        return (
            key_of(self._stored(stack), int(number)) if stack in self.stacks else key_of(self._stored(f"{name}.weight"))
        )

    def stored_matrices(self, stack: str) -> list[list[str]]:
        """For each expert, the keys of the checkpoint's matrices that lie one under another in its layer."""
        if not callable(maker := self._makers.get(stack)):
            return [[self.stored_module(f"{stack}.{number}")] for number in range(len(self.stacks[stack]))]
        keys = []

        def numbered(name: str) -> Tensor:
            keys.append(key_of(name))
            return torch.full((1, 1), len(keys) - 1)

        return [[keys[number] for number in expert.flatten().tolist()] for expert in maker(numbered)]

    def _read(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if callable(maker := self._makers.get(name)):
            assembled = maker(lambda part: self._read(part, self.checkpoint.store.index[part].shape))
            _check_shape(name, tuple(assembled.shape), shape)
            return assembled
        store, name = self.checkpoint.store, self._stored(name)
        if name not in store.index:
            raise InputError(f"The checkpoint lacks {name}", "Download all of its files again")
        _check_shape(name, store.index[name].shape, shape)
        tensor = tensor_of(store.read(name)).to(self._dtype)
        if not all(end.isfinite() for end in tensor.aminmax()):
            raise InputError(
                f"{name} has values that are NaN or too large for {self._dtype}", "Download the checkpoint again"
            )
        return tensor

    def _linear(self, module: Any, name: str, shape: tuple[int, int]) -> nn.Module:
        checkpoint, stored = self.checkpoint, self.stored_module(name)
        has_bias = module.bias is not None or f"{stored}.bias" in checkpoint.store.index
        bias = self._read(f"{stored}.bias", shape[:1]) if has_bias else None
        if bias is not None and module.bias is None and not bias.any():  # AutoGPTQ gives every layer one
            bias = None
        if stored in checkpoint:
            _check_shape(stored, (weight := checkpoint[stored]).shape, shape)
            layer = self._make_linear(weight, bias)
        else:
            floats = self._read(f"{name}.weight", module.weight.shape)
            layer = float_linear(floats.T.contiguous() if isinstance(module, Conv1D) else floats, bias)
        return with_rotation(rotator_for(checkpoint.rotation, stored, shape[1]), layer)

    def fill(self, module: nn.Module, name: str, skip: Collection[str] = ()) -> nn.Module:
        """Loads the module's weights, in place. For a linear layer or a stack, it returns a new module instead."""
        if shape := linear_shape(module):
            return self._linear(module, name, shape)
        if isinstance(module, Stack):
            stacked = self._read(name, (len(module), *module[0].get_parameter("weight").shape))
            return Stack(float_linear(weight, None) for weight in stacked)
        prefix = f"{name}." if name else ""
        for part, empty in list(module.named_parameters(recurse=False)):
            module.register_parameter(part, nn.Parameter(self._read(prefix + part, empty.shape), requires_grad=False))
        for part, buffer in list(module.named_buffers(recurse=False)):
            if prefix + part in self._makers and part not in module._non_persistent_buffers_set:
                module.register_buffer(part, self._read(prefix + part, buffer.shape))
        for part, child in list(module.named_children()):
            if prefix + part not in skip:
                module.add_module(part, self.fill(child, prefix + part, skip))
        return module

    def fill_outside_blocks(self) -> None:
        """The embedding, the final norm, the output layer and whatever else is outside the blocks."""
        model, is_tied = self.model, self.model.config.tie_word_embeddings
        self.fill(model, "", skip=[self.blocks_name, *[self.head_name] * is_tied])
        if is_tied:
            head, embedding = model.get_submodule(self.head_name), model.get_input_embeddings()
            head.weight = embedding.weight
            if head.bias is not None:
                head.bias = nn.Parameter(self._read(f"{self.head_name}.bias", head.bias.shape), requires_grad=False)


def filled_model(
    checkpoint: Checkpoint, make_linear: MakeLinear, dtype: torch.dtype, attention: str | None = None
) -> Any:
    (meta_model := MetaModel(checkpoint, make_linear, dtype, attention)).fill_outside_blocks()
    with bar("Loading", len(meta_model.blocks), unit="block", leave=False) as progress:
        for index, block in enumerate(meta_model.blocks):
            meta_model.fill(block, f"{meta_model.blocks_name}.{index}")
            progress.update()
    meta_model.model.config.dtype = dtype
    return meta_model.model
