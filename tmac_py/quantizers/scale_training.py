"""EfficientQAT's second phase, E2E-QP: with the codes fixed, train every scale on the next-token loss."""

import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from tmac_py.base.progress import bar
from tmac_py.nn.blocks import Blocks, linears_of
from tmac_py.nn.skeleton import block_name, tensor_of
from tmac_py.quantizers.descent import Descent
from tmac_py.quantizers.grid import grouped, storable
from tmac_py.quantizers.recipe import Training
from tmac_py.quantizers.workspace import Workspace
from tmac_py.values.weights import Array, QuantizedWeight

SAVE_SECONDS = 60.0
KEPT_HIDDEN_NUMBERS = 1 << 25  # over all blocks; the backward pass keeps about 30 floats for each
_MOMENTUM = 0.9
_STATE = "scales"


class ScaledProduct(torch.autograd.Function):
    """x @ W.T. W is made again for the backward pass, so that the whole model takes one byte a weight."""

    @staticmethod
    def forward(context: Any, x: Tensor, codes: Tensor, zero_points: Tensor, scales: Tensor) -> Tensor:
        context.save_for_backward(x, codes, zero_points, scales)
        return x @ codes.to(x.dtype).sub_(zero_points).mul_(scales).flatten(1).T

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, Tensor]:
        x, codes, zero_points, scales = context.saved_tensors
        levels = codes.to(x.dtype).sub_(zero_points)
        of_weight = (gradients[0].flatten(0, -2).T @ x.flatten(0, -2)).view(levels.shape)
        of_scales = of_weight.mul_(levels).sum(-1, keepdim=True)
        return gradients[0] @ levels.mul_(scales).flatten(1), None, None, of_scales


class _ScaledLinear(nn.Module):
    def __init__(self, weight: QuantizedWeight, bias: Tensor | None, device: torch.device) -> None:
        super().__init__()
        self.bits, self.bias = weight.bits, bias
        self.codes = grouped(tensor_of(weight.codes), weight.group_size).to(device)
        self.zero_points = tensor_of(weight.zero_points)[..., None].to(device, torch.float32)
        self.log_scales = nn.Parameter(tensor_of(weight.scales)[..., None].to(device, torch.float32).log())

    def forward(self, x: Tensor) -> Tensor:
        product: Any = ScaledProduct
        y: Tensor = product.apply(x, self.codes, self.zero_points, self.log_scales.exp())
        return y if self.bias is None else y + self.bias


def _scaled_blocks(blocks: Blocks, work: Workspace) -> tuple[list[nn.Module], dict[str, _ScaledLinear]]:
    loaded, layers = [], {}
    for index in range(len(blocks)):
        loaded.append(block := blocks.load(index))
        for part, linear in linears_of(block).items():
            if work.has(name := f"{block_name(index)}.{part}"):
                layers[name] = _ScaledLinear(work.weight(name), linear.bias, blocks.device)
                block.set_submodule(part, layers[name])
    return loaded, layers


def _save(work: Workspace, step: int, layers: dict[str, _ScaledLinear], descent: Descent) -> None:
    state = {"step": torch.tensor(step)}
    for name, layer in layers.items():
        parts = {"log_scales": layer.log_scales, **descent.adam.state[layer.log_scales]}
        state |= {f"{name}/{part}": value for part, value in parts.items()}
    work.save(_STATE, {key: value.detach().cpu().numpy() for key, value in state.items()})


@torch.no_grad()
def _restore(work: Workspace, layers: dict[str, _ScaledLinear], descent: Descent) -> int:
    state = work.load(_STATE)
    step = int(state.pop("step"))
    for key, values in state.items():
        name, part = key.split("/")
        parameter = layers[name].log_scales
        if part == "log_scales":
            parameter.copy_(tensor_of(values))
        else:
            descent.adam.state[parameter][part] = tensor_of(values).to(parameter.device)
    return step


def train_scales(blocks: Blocks, work: Workspace, windows: Tensor, training: Training) -> dict[str, Array]:
    """New scales for the layers in `work`. Each step takes the next window."""
    loaded, layers = _scaled_blocks(blocks, work)
    steps = training.end_to_end_steps
    rates = ((layer.log_scales, training.end_to_end_rate / 2**layer.bits) for layer in layers.values())
    descent, saved_at = Descent(rates, steps, _MOMENTUM), time.monotonic()
    first = _restore(work, layers, descent) if work.has(_STATE) else 0
    with torch.enable_grad(), bar("Training the scales", steps, initial=first, unit="step") as progress:
        for step in range(first, steps):
            window = windows[step % len(windows), None].to(blocks.device)
            hidden = blocks.embed(window)
            is_large = hidden.numel() * len(loaded) > KEPT_HIDDEN_NUMBERS
            for index, block in enumerate(loaded):
                call = blocks.bound(index, block)
                hidden = recomputed(call, hidden, use_reentrant=False) if is_large else call(hidden)
            loss = descent.take(step, nn.functional.cross_entropy(blocks.logits(hidden[0, :-1]), window[0, 1:]))
            if time.monotonic() - saved_at > SAVE_SECONDS:
                _save(work, step + 1, layers, descent)
                saved_at = time.monotonic()
            progress.remark = f"loss {loss:.2f}"
            progress.update()
    return {name: storable(layer.log_scales.exp())[..., 0].half().cpu().numpy() for name, layer in layers.items()}
