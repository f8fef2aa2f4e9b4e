"""What each method does with one block."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tmac_py.formats.block_weight import BlockType
from tmac_py.nn.blocks import Blocks, batches, forward_hooks
from tmac_py.nn.rotation import Reorderer, Rotator, rotator_for
from tmac_py.quantizers import asymmetric_calibration
from tmac_py.quantizers.block_training import train_block
from tmac_py.quantizers.custom_method import Layer, checked_weight
from tmac_py.quantizers.fisher import OutputFisher, fisher_of, measure_fisher
from tmac_py.quantizers.gptq import factor_hessians, gptq, hessians
from tmac_py.quantizers.grid import round_to_span
from tmac_py.quantizers.layers import Block, Weight
from tmac_py.quantizers.recipe import Recipe
from tmac_py.quantizers.two_sided import QUICK_ROUNDS, ROUNDS
from tmac_py.quantizers.widths import Target
from tmac_py.quantizers.workspace import Workspace
from tmac_py.values.rotation import Rotation
from tmac_py.values.weights import Array


@dataclass(frozen=True, slots=True)
class Task:
    """What the steps of one run of `quantize` share."""

    blocks: Blocks
    windows: Tensor
    """The calibration windows of all processes."""
    widths: Mapping[str, Target]
    recipe: Recipe
    work: Workspace
    rotation: Rotation | None
    column_orders: Mapping[str, Array]

    def rotator(self, name: str, cols: int) -> Rotator | Reorderer | None:
        order = self.column_orders.get(name)
        found = rotator_for(self.rotation, name, cols) if order is None else Reorderer(order)
        return found and found.to(self.blocks.device)

    def rounded_embedding(self) -> Tensor | None:
        if (name := self.blocks.embedding_name) not in self.widths:
            return None
        return torch.from_numpy(self.work.weight(name).dequantize()).to(self.blocks.device)


class Method(ABC):
    def __init__(self, task: Task) -> None:
        self.task, self.blocks, self.processes = task, task.blocks, task.work.processes
        with self.blocks.embedding_with(task.rounded_embedding()):
            self.hidden = self.blocks.embed(self.processes.shard(task.windows))
        """The next block's input, from the blocks that are quantized so far."""

    def observe_float_block(self, block: Block) -> None:  # noqa: B027  (most have nothing to do)
        """Is called for every block before it is quantized, even for one that an interrupted run has finished."""

    def enter_output_layer(self) -> None:
        self.hidden = self.blocks.head_inputs(self.hidden)

    @abstractmethod
    def quantize(self, block: Block) -> Mapping[str, Weight]: ...

    def propagate(self, block: Block) -> None:
        """Takes `hidden` through a block whose layers are all in the workspace."""
        for name, layer in block.layers.items():
            layer.assign(self.task.work.weight(name))
        self.hidden = self.blocks.run(block.index, block.module, self.hidden)

    def _hessians(self, block: Block) -> dict[str, Tensor]:
        """Rotated as the weights are. Layers with the same input and rotation share one."""

        def run() -> None:
            for part in batches(self.hidden):
                block.call(part)

        found = hessians(block.linears, run)
        for hessian in {id(x): x for x in found.values()}.values():
            self.processes.all_reduce(hessian)
        keys = {name: (id(found[name]), layer.rotator is None) for name, layer in block.layers.items()}
        owners = {key: name for name, key in keys.items()}
        rotated = {key: block.layers[name].rotated_hessian(found[name]) for key, name in owners.items()}
        return {name: rotated[key] for name, key in keys.items()}


class _Rtn(Method):
    def quantize(self, block: Block) -> Mapping[str, Weight]:
        return {name: round_to_span(layer.weight, layer.checkpoint_width) for name, layer in block.layers.items()}


class _Gptq(Method):
    """GPTQ for a checkpoint: one pass through the float block gives all of its Hessians."""

    def quantize(self, block: Block) -> Mapping[str, Weight]:
        found = factor_hessians(self._hessians(block))
        return {name: gptq(layer.weight, found[name], layer.checkpoint_width) for name, layer in block.layers.items()}


class _Custom(Method):
    def quantize(self, block: Block) -> Mapping[str, Weight]:
        function, results = self.task.recipe.method, {}
        assert callable(function)
        for name, hessian in self._hessians(block).items():
            weight, width = block.layers[name].weight, block.layers[name].width
            layer = Layer(
                name=name,
                weight=weight.cpu().clone(),
                hessian=hessian.cpu() / self.task.windows.numel(),
                bits=width.bits,
                group_size=width.group_size,
            )
            with torch.enable_grad():  # it may train
                results[name] = checked_weight(name, function(layer), weight.shape)
        return results


class _EfficientQat(_Gptq):
    """The output layer's targets would be too large to keep, so GPTQ rounds it."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._targets = self.hidden

    def observe_float_block(self, block: Block) -> None:
        self._hessian_diagonals = {name: torch.zeros_like(linear.weight[0]) for name, linear in block.linears.items()}

        def record(name: str, inputs: Tensor, _: Tensor) -> None:
            self._hessian_diagonals[name] += block.layers[name].rotated(inputs).square().sum((0, 1))

        if block.index < len(self.blocks):
            with forward_hooks(block.linears, record):
                self._targets = self.blocks.run(block.index, block.module, self._targets)

    def quantize(self, block: Block) -> Mapping[str, Weight]:
        if block.index == len(self.blocks):
            return super().quantize(block)
        diagonals = {name: self.processes.all_reduce(x) for name, x in self._hessian_diagonals.items()}
        targets = self._targets[..., : self.blocks.width]
        return train_block(block, diagonals, (self.hidden, targets), self.task.recipe, self.processes)


class _SequentialGptq(Method):
    """GPTQ for a GGUF: each layer's Hessian comes through the rounded layers before it, and grids are searched."""

    rounds = QUICK_ROUNDS

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._float_inputs: asymmetric_calibration.Inputs = {}
        self._output: Tensor | None = None

    def observe_float_block(self, block: Block) -> None:
        self._subsets, self._output = asymmetric_calibration.sequential_subsets(block, self.hidden[:1]), None

    def _fisher(self, block: Block, name: str) -> OutputFisher:
        return OutputFisher(torch.ones_like(self.hidden[..., 0]), [])

    def quantize(self, block: Block) -> Mapping[str, Weight]:
        rounding = asymmetric_calibration.BlockRounding(
            block, self._float_inputs, partial(self._fisher, block), self.rounds, self.processes
        )
        weights, self._output = rounding.run(self._subsets, self.hidden)
        return weights

    def propagate(self, block: Block) -> None:
        if self._output is None:
            super().propagate(block)
        else:
            self.hidden = self._output


class _Distill(_SequentialGptq):
    """Sequential GPTQ with asymmetric calibration, weighted by the Fisher information."""

    rounds = ROUNDS

    def __init__(self, task: Task) -> None:
        measure_fisher(task.blocks, task.windows, task.widths, task.recipe.seed, task.work)
        super().__init__(task)
        self._float_hidden = self.blocks.embed(self.processes.shard(task.windows))

    def enter_output_layer(self) -> None:
        super().enter_output_layer()
        self._float_hidden = self.blocks.head_inputs(self._float_hidden)

    def observe_float_block(self, block: Block) -> None:
        self._subsets, self._output = asymmetric_calibration.sequential_subsets(block, self._float_hidden[:1]), None
        self._float_inputs = {}  # frees the previous block's before this one's are recorded
        self._float_inputs, self._float_hidden = asymmetric_calibration.float_pass(
            block, self._subsets, self._float_hidden
        )

    def _fisher(self, block: Block, name: str) -> OutputFisher:
        if block.index == len(self.blocks):
            return super()._fisher(block, name)
        return fisher_of(name, self.task.work, self.blocks.device)


_METHODS: dict[str, type[Method]] = {"rtn": _Rtn, "gptq": _Gptq, "efficientqat": _EfficientQat, "distill": _Distill}


def method_for(task: Task) -> Method:
    if task.recipe.method == "gptq" and any(isinstance(target, BlockType) for target in task.widths.values()):
        return _SequentialGptq(task)
    return (_METHODS[task.recipe.method] if isinstance(task.recipe.method, str) else _Custom)(task)
