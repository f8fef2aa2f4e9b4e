"""What each method does with one block."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tmac_py.nn.blocks import Blocks, batches, watching
from tmac_py.quantizers import aiming
from tmac_py.quantizers.block_training import train_block
from tmac_py.quantizers.gptq import curvatures, gptq, hessians
from tmac_py.quantizers.grid import round_to_span
from tmac_py.quantizers.importance import Importance, importance_of, measure_importance
from tmac_py.quantizers.layers import Block
from tmac_py.quantizers.own_method import Layer, checked_weight
from tmac_py.quantizers.recipe import Recipe
from tmac_py.quantizers.widths import Width
from tmac_py.quantizers.workspace import Workspace
from tmac_py.values.weights import QuantizedWeight


@dataclass(frozen=True, slots=True)
class Job:
    blocks: Blocks
    windows: Tensor
    """Those of all processes."""
    widths: dict[str, Width]
    recipe: Recipe
    work: Workspace


class Method(ABC):
    def __init__(self, job: Job) -> None:
        self.job, self.blocks, self.processes = job, job.blocks, job.work.processes
        self.hidden = self.blocks.embed(self.processes.share(job.windows))
        """What the quantized model so far hands the next block."""

    def meet(self, block: Block) -> None:  # noqa: B027  (most have nothing to do)
        """Sees every block while it is still float, also one that an earlier run has finished."""

    def reach_head(self) -> None:
        self.hidden = self.blocks.head_inputs(self.hidden)

    @abstractmethod
    def quantize(self, block: Block) -> dict[str, QuantizedWeight]: ...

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
    def quantize(self, block: Block) -> dict[str, QuantizedWeight]:
        return {name: round_to_span(layer.weight, layer.width) for name, layer in block.layers.items()}


class _Gptq(Method):
    def quantize(self, block: Block) -> dict[str, QuantizedWeight]:
        found = curvatures(self._hessians(block))
        return {name: gptq(layer.weight, found[name], layer.width) for name, layer in block.layers.items()}


class _Own(Method):
    def quantize(self, block: Block) -> dict[str, QuantizedWeight]:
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

    def quantize(self, block: Block) -> dict[str, QuantizedWeight]:
        if block.index == len(self.blocks):
            return super().quantize(block)
        energies = {name: self.processes.summed(x) for name, x in self._energies.items()}
        targets = self._targets[..., : self.blocks.width]
        return train_block(block, energies, (self.hidden, targets), self.job.recipe, self.processes)


class _Distill(Method):
    def __init__(self, job: Job) -> None:
        measure_importance(job.blocks, job.windows, job.widths, job.recipe.seed, job.work)
        super().__init__(job)
        self._exact_hidden = self.hidden

    def reach_head(self) -> None:
        super().reach_head()
        self._exact_hidden = self.blocks.head_inputs(self._exact_hidden)

    def meet(self, block: Block) -> None:
        self._stages = aiming.stages_of(block, self._exact_hidden[:1])
        self._exact, self._exact_hidden = aiming.float_pass(block, self._stages, self._exact_hidden)

    def _importance(self, block: Block, name: str) -> Importance:
        if block.index == len(self.blocks):
            return Importance(torch.ones_like(self.hidden[..., 0]), [])
        return importance_of(name, self.job.work, self.blocks.device)

    def quantize(self, block: Block) -> dict[str, QuantizedWeight]:
        importance = partial(self._importance, block)
        return aiming.round_block(block, self._stages, self.hidden, self._exact, importance, self.processes)


_METHODS: dict[str, type[Method]] = {"rtn": _Rtn, "gptq": _Gptq, "efficientqat": _EfficientQat, "distill": _Distill}


def method_for(job: Job) -> Method:
    return (_METHODS[job.recipe.method] if isinstance(job.recipe.method, str) else _Own)(job)
