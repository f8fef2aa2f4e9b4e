"""The last phase: with the codes fixed, train every scale, and every zero point that may be fractional.

EfficientQAT (where it is E2E-QP) trains on the text's next token, and distillation on the float model's distribution.
"""

import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from tmac_py.base.progress import bar
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.rotation import behind, rotator_for
from tmac_py.nn.skeleton import tensor_of
from tmac_py.quantizers.descent import Descent
from tmac_py.quantizers.grid import grouped, storable
from tmac_py.quantizers.losses import Distillation, NextToken
from tmac_py.quantizers.methods import Job
from tmac_py.quantizers.workspace import Factors, Workspace
from tmac_py.values.rotation import Rotation
from tmac_py.values.weights import QuantizedWeight

SAVE_SECONDS = 60.0
KEPT_HIDDEN_NUMBERS = 1 << 25  # over all blocks; the backward pass keeps about 30 floats for each
_MOMENTUM = 0.9
_ZERO_POINT_SHARE = 0.15  # of the scales' rate, which is for the whole span
_STATE = "scales"


class ScaledProduct(torch.autograd.Function):
    """x @ W.T. W is made again for the backward pass, so that the whole model takes one byte a weight."""

    @staticmethod
    def forward(context: Any, x: Tensor, codes: Tensor, zero_points: Tensor, scales: Tensor) -> Tensor:
        context.save_for_backward(x, codes, zero_points, scales)
        return x @ codes.to(x.dtype).sub_(zero_points).mul_(scales).flatten(1).T

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor | None, Tensor]:
        x, codes, zero_points, scales = context.saved_tensors
        levels = codes.to(x.dtype).sub_(zero_points)
        of_weight = (gradients[0].flatten(0, -2).T @ x.flatten(0, -2)).view(levels.shape)
        of_zero_points = -scales * of_weight.sum(-1, keepdim=True) if zero_points.requires_grad else None
        of_scales = of_weight.mul_(levels).sum(-1, keepdim=True)
        return gradients[0] @ levels.mul_(scales).flatten(1), None, of_zero_points, of_scales


class _ScaledLinear(nn.Module):
    def __init__(self, weight: QuantizedWeight, bias: Any, is_fractional: bool, device: torch.device) -> None:
        super().__init__()
        scales, zero_points = (
            tensor_of(x)[..., None].to(device, torch.float32) for x in (weight.scales, weight.zero_points)
        )
        self.bits, self.bias, self.signs = weight.bits, bias, scales.sign()
        self.codes = grouped(tensor_of(weight.codes), weight.group_size).to(device)
        self.log_scales = nn.Parameter(scales.abs().log())
        self.zero_points = nn.Parameter(zero_points, requires_grad=is_fractional)

    def rates(self, rate: float) -> list[tuple[Tensor, float]]:
        rates = [(self.log_scales, rate / 2**self.bits), (self.zero_points, rate * _ZERO_POINT_SHARE)]
        return [(parameter, own) for parameter, own in rates if parameter.requires_grad]

    def forward(self, x: Tensor) -> Tensor:
        product: Any = ScaledProduct
        y: Tensor = product.apply(x, self.codes, self.zero_points, self.signs * self.log_scales.exp())
        return y if self.bias is None else y + self.bias

    def factors(self) -> Factors:
        pair = storable(self.signs * self.log_scales.exp()), self.zero_points.detach()
        scales, zero_points = (x[..., 0].half().cpu().numpy() for x in pair)
        return scales, zero_points


class _Student:
    """The whole quantized model."""

    def __init__(self, job: Job, rotation: Rotation | None) -> None:
        self._job, self._rotation, self.layers = job, rotation, dict[str, _ScaledLinear]()
        blocks: Blocks = job.blocks
        self._calls = []
        for index in range(len(blocks)):
            block = blocks.load(index)
            for name, path in blocks.paths(index, block).items():
                block.set_submodule(path, self._scaled(name, block.get_submodule(path)))
            self._calls.append(blocks.bound(index, block))
        self.head = self._scaled(blocks.head_name, blocks.head)

    def _scaled(self, name: str, linear: nn.Module) -> nn.Module:
        if name not in self._job.widths:
            return linear
        weight, device = self._job.work.weight(name), self._job.blocks.device
        self.layers[name] = _ScaledLinear(weight, linear.bias, self._job.widths[name].grid == "fractional", device)
        rotator = rotator_for(self._rotation, name, weight.shape[1])
        return behind(rotator and rotator.to(device), self.layers[name])

    def last_hidden(self, window: Tensor) -> Tensor:
        hidden = self._job.blocks.embed(window[None])
        is_large = hidden.numel() * len(self._calls) > KEPT_HIDDEN_NUMBERS
        for call in self._calls:
            hidden = recomputed(call, hidden, use_reentrant=False) if is_large else call(hidden)
        return hidden[0]


def _trained(layers: dict[str, _ScaledLinear]) -> Iterator[tuple[str, str, Tensor]]:
    """With the layer's name, and the prefix of the optimizer's state."""
    for name, layer in layers.items():
        yield f"{name}/log_scales", f"{name}/", layer.log_scales
        if layer.zero_points.requires_grad:
            yield f"{name}/zero_points", f"{name}/zero_points.", layer.zero_points


def _save(work: Workspace, step: int, layers: dict[str, _ScaledLinear], descent: Descent) -> None:
    state = {"step": torch.tensor(step)}
    for key, prefix, parameter in _trained(layers):
        state |= {key: parameter} | {prefix + part: value for part, value in descent.adam.state[parameter].items()}
    work.save(_STATE, {key: value.detach().cpu().numpy() for key, value in state.items()})


@torch.no_grad()
def _restore(work: Workspace, layers: dict[str, _ScaledLinear], descent: Descent) -> int:
    state = work.load(_STATE)
    for key, prefix, parameter in _trained(layers):
        parameter.copy_(tensor_of(state[key]))
        for part in ("step", "exp_avg", "exp_avg_sq"):
            descent.adam.state[parameter][part] = tensor_of(state[prefix + part]).to(parameter.device)
    return int(state["step"])


def train_scales(job: Job, windows: Tensor, rotation: Rotation | None) -> dict[str, Factors]:
    """For the layers in the job's workspace. Each step takes the next of `windows`."""
    student, work, recipe = _Student(job, rotation), job.work, job.recipe
    steps, saved_at = recipe.training.end_to_end_steps, time.monotonic()
    rates = (rate for layer in student.layers.values() for rate in layer.rates(recipe.training.end_to_end_rate))
    descent = Descent(rates, steps, _MOMENTUM, recipe.batch, work.processes)
    first = _restore(work, student.layers, descent) if work.has(_STATE) else 0
    order = work.processes.share(torch.arange(steps * recipe.batch) % len(windows))
    loss_of = (Distillation if recipe.method == "distill" else NextToken)(job.blocks, student.head, windows, order)
    turns = recipe.batch // work.processes.count
    with torch.enable_grad(), bar("Training the scales", steps, initial=first, unit="step") as progress:
        for step in range(first, steps):
            own = range(step * turns, (step + 1) * turns)
            loss = descent.take(step, (loss_of(turn, student.last_hidden(windows[order[turn]])) for turn in own))
            if time.monotonic() - saved_at > SAVE_SECONDS:
                _save(work, step + 1, student.layers, descent)
                saved_at = time.monotonic()
            progress.remark = f"loss {loss:.3f}"
            progress.update()
    return {name: layer.factors() for name, layer in student.layers.items()}
