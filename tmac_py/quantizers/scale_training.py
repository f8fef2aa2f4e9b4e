"""The last phase: with the codes fixed, train every scale, and every zero point that may be fractional.

EfficientQAT (where it is E2E-QP) trains on the text's next token, and distillation on the float model's distribution.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from tmac_py.base.progress import bar
from tmac_py.formats.block_weight import BlockWeight
from tmac_py.nn.blas import FrozenLinear, matmul
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.meta_model import tensor_of
from tmac_py.nn.rotation import with_rotation
from tmac_py.quantizers.grid import grouped, storable
from tmac_py.quantizers.losses import Distillation, NextToken
from tmac_py.quantizers.methods import Task
from tmac_py.quantizers.optimizer import Optimizer
from tmac_py.quantizers.widths import Target, Width
from tmac_py.quantizers.workspace import QParams, Workspace
from tmac_py.values.weights import Array, QuantizedWeight

SAVE_SECONDS = 60.0
KEPT_HIDDEN_NUMBERS = 1 << 25  # over all blocks; the backward pass keeps about 30 floats for each
_MOMENTUM = 0.9
_ZERO_POINT_SHARE = 0.15  # of the scales' rate, which is for the whole span
# Distillation's rounding leaves little to gain, so a group's own gradient is mostly noise. A row's is less so.
_DISTILLED_GROUP_SHARE, _DISTILLED_ROW_SHARE = 0.35, 0.5
_STATE = "scales"


class ScaledProduct(torch.autograd.Function):
    """x @ W.T. W is made again for the backward pass, so that the whole model takes one byte a weight."""

    @staticmethod
    def forward(context: Any, x: Tensor, codes: Tensor, zero_points: Tensor, scales: Tensor) -> Tensor:
        context.save_for_backward(x, codes, zero_points, scales)
        return matmul(x, codes.to(x.dtype).sub_(zero_points).mul_(scales).flatten(1).T)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor | None, Tensor]:
        x, codes, zero_points, scales = context.saved_tensors
        levels = codes.to(x.dtype).sub_(zero_points)
        of_weight = matmul(gradients[0].flatten(0, -2).T, x.flatten(0, -2)).view(levels.shape)
        of_zero_points = -scales * of_weight.sum(-1, keepdim=True) if zero_points.requires_grad else None
        of_scales = of_weight.mul_(levels).sum(-1, keepdim=True)
        return matmul(gradients[0], levels.mul_(scales).flatten(1)), None, of_zero_points, of_scales


class _ScaledLinear(nn.Module, ABC):
    """Its parameters are the logarithms of the scales, and `offsets`, which say where each group's grid lies."""

    def __init__(self, levels: Array, target: Target, scales: Array, offsets: Tensor, trains_offsets: bool) -> None:
        super().__init__()
        self.bits, self.bias = target.bits, None
        self.codes = nn.Buffer(grouped(tensor_of(levels), target.group_size))
        self.signs = nn.Buffer(tensor_of(scales).float().sign())
        self.log_scales = nn.Parameter(tensor_of(scales).float().abs().log())
        self.log_gains = nn.Parameter(torch.zeros((len(levels), 1)))
        """One for each row."""
        self.offsets = nn.Parameter(offsets, requires_grad=trains_offsets)

    @property
    def scales(self) -> Tensor:
        return self.signs * (self.log_scales + self.log_gains).exp()

    @abstractmethod
    def offset_rate(self, rate: float) -> float: ...

    @abstractmethod
    def grids(self) -> tuple[Tensor, Tensor]:
        """Each group's zero point and scale."""

    @abstractmethod
    def qparams(self) -> QParams: ...

    def rates(self, rate: float, row_rate: float) -> list[tuple[Tensor, float]]:
        rates = [(self.log_scales, rate / 2**self.bits), (self.offsets, self.offset_rate(rate))]
        self.log_gains.requires_grad_(row_rate > 0)
        return [pair for pair in (*rates, (self.log_gains, row_rate / 2**self.bits)) if pair[0].requires_grad]

    def forward(self, x: Tensor) -> Tensor:
        function: Any = ScaledProduct
        y: Tensor = function.apply(x, self.codes, *(own[..., None] for own in self.grids()))
        return y if self.bias is None else y + self.bias


def _as_qparams(scales: Tensor, offsets: Tensor) -> QParams:
    return storable(scales).half().cpu().numpy(), offsets.detach().half().cpu().numpy()


class _GroupLinear(_ScaledLinear):
    """The offsets are the zero points."""

    def __init__(self, weight: QuantizedWeight, width: Width) -> None:
        zero_points = tensor_of(weight.zero_points).float()
        super().__init__(weight.codes, width, weight.scales, zero_points, width.grid == "fractional")

    def offset_rate(self, rate: float) -> float:
        return rate * _ZERO_POINT_SHARE

    def grids(self) -> tuple[Tensor, Tensor]:
        return self.offsets, self.scales

    def qparams(self) -> QParams:
        return _as_qparams(self.scales, self.offsets)


class _BlockLinear(_ScaledLinear):
    """For a block type of ggml's. The sub-blocks' multiples stay fixed, and an offset is log(minimum / scale)."""

    def __init__(self, weight: BlockWeight) -> None:
        ratios = tensor_of(weight.minimums).float() / tensor_of(weight.scales).float().abs()
        super().__init__(weight.levels, weight.kind, weight.scales, ratios.log(), weight.kind.centre is None)
        self.centre, shape = weight.kind.centre, (*weight.scales.shape, -1)
        self.scale_multiples = nn.Buffer(tensor_of(weight.scale_multiples).view(shape))
        self.minimum_multiples = nn.Buffer(tensor_of(weight.minimum_multiples).view(shape))

    def offset_rate(self, rate: float) -> float:
        return rate * _ZERO_POINT_SHARE / 2.0 ** (self.bits - 1)

    def grids(self) -> tuple[Tensor, Tensor]:
        scales = (self.scales[..., None] * self.scale_multiples).flatten(1)
        if self.centre is not None:
            return scales.new_full((1, 1), self.centre), scales
        return (self.offsets.exp()[..., None] * self.minimum_multiples / self.scale_multiples).flatten(1), scales

    def qparams(self) -> QParams:
        return _as_qparams(self.scales, self.scales.abs() * self.offsets.exp())


class _Student:
    """The whole quantized model."""

    def __init__(self, task: Task) -> None:
        self._task, self._embedding, self.layers = task, task.rounded_embedding(), dict[str, _ScaledLinear]()
        blocks: Blocks = task.blocks
        self._calls = []
        for index in range(len(blocks)):
            block = blocks.load(index)
            for name, path in blocks.paths(index, block).items():
                block.set_submodule(path, self._scaled(name, block.get_submodule(path)))
            self._calls.append(blocks.bound(index, block))
        self.head = self._scaled(blocks.head_name, blocks.head)
        if blocks.is_tied and self._embedding is not None:
            self.head = FrozenLinear(self._embedding, blocks.head.bias)

    def _scaled(self, name: str, linear: Any) -> nn.Module:
        if not (target := self._task.widths.get(name)):
            unchanged: nn.Module = linear
            return unchanged
        weight: Any = self._task.work.weight(name)
        layer = _GroupLinear(weight, target) if isinstance(target, Width) else _BlockLinear(weight)
        self.layers[name], layer.bias = layer.to(self._task.blocks.device), linear.bias
        return with_rotation(self._task.rotator(name, linear.in_features), layer)

    def last_hidden(self, window: Tensor) -> Tensor:
        with self._task.blocks.embedding_with(self._embedding):
            hidden = self._task.blocks.embed(window[None])
        is_large = hidden.numel() * len(self._calls) > KEPT_HIDDEN_NUMBERS
        for call in self._calls:
            hidden = recomputed(call, hidden, use_reentrant=False) if is_large else call(hidden)
        return hidden[0]


def _trained(layers: dict[str, _ScaledLinear]) -> Iterator[tuple[str, Tensor]]:
    """Each trained parameter, with its key in the saved state."""
    for name, layer in layers.items():
        for part, parameter in layer.named_parameters():
            if parameter.requires_grad:
                yield f"{name}/{part}", parameter


def _save(work: Workspace, step: int, layers: dict[str, _ScaledLinear], optimizer: Optimizer) -> None:
    state = {"step": torch.tensor(step)}
    for key, parameter in _trained(layers):
        state |= {key: parameter} | {f"{key}.{part}": value for part, value in optimizer.adam.state[parameter].items()}
    work.save(_STATE, {key: value.detach().cpu().numpy() for key, value in state.items()})


@torch.no_grad()
def _restore(work: Workspace, layers: dict[str, _ScaledLinear], optimizer: Optimizer) -> int:
    state = work.load(_STATE)
    for key, parameter in _trained(layers):
        parameter.copy_(tensor_of(state[key]))
        for part in ("step", "exp_avg", "exp_avg_sq"):
            optimizer.adam.state[parameter][part] = tensor_of(state[f"{key}.{part}"]).to(parameter.device)
    return int(state["step"])


def train_scales(task: Task, windows: Tensor) -> dict[str, QParams]:
    """Trains the layers that are saved in the workspace. Each step takes the next of `windows`."""
    student, work, recipe = _Student(task), task.work, task.recipe
    steps, saved_at = recipe.end_to_end_steps, time.monotonic()
    shares = (_DISTILLED_GROUP_SHARE, _DISTILLED_ROW_SHARE) if recipe.method == "distill" else (1, 0)
    group_rate, row_rate = (share * recipe.training.end_to_end_rate for share in shares)
    rates = (rate for layer in student.layers.values() for rate in layer.rates(group_rate, row_rate))
    optimizer = Optimizer(rates, steps, _MOMENTUM, recipe.batch, work.processes)
    first = _restore(work, student.layers, optimizer) if work.has(_STATE) else 0
    order = work.processes.shard(torch.arange(steps * recipe.batch) % len(windows))
    loss_of = (Distillation if recipe.method == "distill" else NextToken)(task.blocks, student.head, windows, order)
    per_process = recipe.batch // work.processes.count
    with torch.enable_grad(), bar("Training the scales", steps, initial=first, unit="step") as progress:
        for step in range(first, steps):
            own = range(step * per_process, (step + 1) * per_process)
            loss = optimizer.update(
                step, (loss_of(iteration, student.last_hidden(windows[order[iteration]])) for iteration in own)
            )
            if time.monotonic() - saved_at > SAVE_SECONDS:
                _save(work, step + 1, student.layers, optimizer)
                saved_at = time.monotonic()
            progress.remark = f"loss {loss:.3f}"
            progress.update()
    return {name: layer.qparams() for name, layer in student.layers.items()}
