"""What each method does with one block."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tmac_py.formats.block_weight import BlockType
from tmac_py.nn.blocks import Blocks, batches, watching
from tmac_py.nn.rotation import Reorderer, Rotator, rotator_for
from tmac_py.quantizers import asymmetric_calibration
from tmac_py.quantizers.block_training import train_block
from tmac_py.quantizers.custom_method import Layer, checked_weight
from tmac_py.quantizers.gptq import curvatures, gptq, hessians
from tmac_py.quantizers.grid import round_to_span
from tmac_py.quantizers.importance import Importance, importance_of, measure_importance
from tmac_py.quantizers.layers import Block, Weight
from tmac_py.quantizers.recipe import Recipe
from tmac_py.quantizers.two_sided import QUICK_ROUNDS, ROUNDS
from tmac_py.quantizers.widths import Target
from tmac_py.quantizers.workspace import Workspace
from tmac_py.values.rotation import Rotation
from tmac_py.values.weights import Array


@dataclass(frozen=True, slots=True)
class Job:
    blocks: Blocks
    windows: Tensor
    """Those of all processes."""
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
    def __init__(self, job: Job) -> None:
        self.job, self.blocks, self.processes = job, job.blocks, job.work.processes
        with self.blocks.embedding_with(job.rounded_embedding()):
            self.hidden = self.blocks.embed(self.processes.share(job.windows))
        """What the quantized model so far hands the next block."""

    def meet(self, block: Block) -> None:  # noqa: B027  (most have nothing to do)
        """Sees every block while it is still float, also one that an earlier run has finished."""

    def reach_head(self) -> None:
        self.hidden = self.blocks.head_inputs(self.hidden)

    @abstractmethod
    def quantize(self, block: Block) -> Mapping[str, Weight]: ...

    def leave(self, block: Block) -> None:
        """Takes `hidden` through a block whose layers are all in the workspace."""
        for name, layer in block.layers.items():
            layer.assign(self.job.work.weight(name))
        self.hidden = self.blocks.run(block.index, block.module, self.hidden)

    def _hessians(self, block: Block) -> dict[str, Tensor]:
        """Rotated. Layers that read the same input in the same way share one."""

        def run() -> None:
            for part in batches(self.hidden):
                block.call(part)

        found = hessians(block.linears, run)
        for hessian in {id(x): x for x in found.values()}.values():
            self.processes.summed(hessian)
        keys = {name: (id(found[name]), layer.rotator is None) for name, layer in block.layers.items()}
        owners = {key: name for name, key in keys.items()}
        rotated = {key: block.layers[name].rotated_square(found[name]) for key, name in owners.items()}
        return {name: rotated[key] for name, key in keys.items()}


class _Rtn(Method):
    def quantize(self, block: Block) -> Mapping[str, Weight]:
        return {name: round_to_span(layer.weight, layer.checkpoint_width) for name, layer in block.layers.items()}


class _Gptq(Method):
    def quantize(self, block: Block) -> Mapping[str, Weight]:
        found = curvatures(self._hessians(block))
        return {name: gptq(layer.weight, found[name], layer.checkpoint_width) for name, layer in block.layers.items()}


class _Own(Method):
    def quantize(self, block: Block) -> Mapping[str, Weight]:
        function, results = self.job.recipe.method, {}
        assert callable(function)
        for name, hessian in self._hessians(block).items():
            weight, width = block.layers[name].weight, block.layers[name].width
            layer = Layer(
                name=name,
                weight=weight.cpu().clone(),
                hessian=hessian.cpu() / self.job.windows.numel(),
                bits=width.bits,
                group_size=width.group_size,
            )
            with torch.enable_grad():  # it may train
                results[name] = checked_weight(name, function(layer), weight.shape)
        return results


class _EfficientQat(_Gptq):
    """The output layer's targets would be too large to keep, so GPTQ rounds it."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._targets = self.hidden

    def meet(self, block: Block) -> None:
        self._energies = {name: torch.zeros_like(linear.weight[0]) for name, linear in block.linears.items()}

        def record(name: str, inputs: Tensor, _: Tensor) -> None:
            self._energies[name] += block.layers[name].rotated(inputs).square().sum((0, 1))

        if block.index < len(self.blocks):
            with watching(block.linears, record):
                self._targets = self.blocks.run(block.index, block.module, self._targets)

    def quantize(self, block: Block) -> Mapping[str, Weight]:
        if block.index == len(self.blocks):
            return super().quantize(block)
        energies = {name: self.processes.summed(x) for name, x in self._energies.items()}
        targets = self._targets[..., : self.blocks.width]
        return train_block(block, energies, (self.hidden, targets), self.job.recipe, self.processes)


class _InTurn(Method):
    """GPTQ onto block types: each layer is rounded for the inputs that the rounded ones before it give."""

    rounds = QUICK_ROUNDS

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._exact: asymmetric_calibration.Inputs = {}
        self._output: Tensor | None = None

    def meet(self, block: Block) -> None:
        self._stages, self._output = asymmetric_calibration.stages_of(block, self.hidden[:1]), None

    def _importance(self, block: Block, name: str) -> Importance:
        return Importance(torch.ones_like(self.hidden[..., 0]), [])

    def quantize(self, block: Block) -> Mapping[str, Weight]:
        rounding = asymmetric_calibration.BlockRounding(
            block, self._exact, partial(self._importance, block), self.rounds, self.processes
        )
        weights, self._output = rounding.run(self._stages, self.hidden)
        return weights

    def leave(self, block: Block) -> None:
        if self._output is None:
            super().leave(block)
        else:
            self.hidden = self._output


class _Distill(_InTurn):
    rounds = ROUNDS

    def __init__(self, job: Job) -> None:
        measure_importance(job.blocks, job.windows, job.widths, job.recipe.seed, job.work)
        super().__init__(job)
        self._exact_hidden = self.blocks.embed(self.processes.share(job.windows))

    def reach_head(self) -> None:
        super().reach_head()
        self._exact_hidden = self.blocks.head_inputs(self._exact_hidden)

    def meet(self, block: Block) -> None:
        self._stages, self._output, self._exact = (
            asymmetric_calibration.stages_of(block, self._exact_hidden[:1]),
            None,
            {},
        )
        self._exact, self._exact_hidden = asymmetric_calibration.float_pass(block, self._stages, self._exact_hidden)

    def _importance(self, block: Block, name: str) -> Importance:
        if block.index == len(self.blocks):
            return super()._importance(block, name)
        return importance_of(name, self.job.work, self.blocks.device)


_METHODS: dict[str, type[Method]] = {"rtn": _Rtn, "gptq": _Gptq, "efficientqat": _EfficientQat, "distill": _Distill}


def method_for(job: Job) -> Method:
    if job.recipe.method == "gptq" and any(isinstance(target, BlockType) for target in job.widths.values()):
        return _InTurn(job)
    return (_METHODS[job.recipe.method] if isinstance(job.recipe.method, str) else _Own)(job)
