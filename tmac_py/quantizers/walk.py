"""Takes a method through the model, one block at a time."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from tmac_py.base.progress import bar, note
from tmac_py.nn.blocks import Blocks, linears_of, watching
from tmac_py.nn.skeleton import block_name
from tmac_py.quantizers.block_training import train_block
from tmac_py.quantizers.gptq import curvatures, gptq
from tmac_py.quantizers.grid import round_to_span
from tmac_py.quantizers.recipe import Recipe
from tmac_py.quantizers.widths import Width
from tmac_py.quantizers.workspace import Workspace
from tmac_py.values.weights import QuantizedWeight

_Layers = dict[str, tuple[nn.Linear, Width]]


class _Method(ABC):
    def __init__(self, blocks: Blocks, windows: Tensor, recipe: Recipe) -> None:
        self.blocks, self.recipe = blocks, recipe
        self.hidden = blocks.embed(windows)
        """What the quantized model so far hands the next block."""

    def meet(self, index: int, block: nn.Module, layers: _Layers) -> None:  # noqa: B027  (most have nothing to do)
        """Sees every block while it is still float, also one that an earlier run has finished."""

    @abstractmethod
    def quantize(self, index: int, block: nn.Module, layers: _Layers) -> dict[str, QuantizedWeight]: ...


class _Rtn(_Method):
    def quantize(self, index: int, block: nn.Module, layers: _Layers) -> dict[str, QuantizedWeight]:
        return {name: round_to_span(linear.weight, width) for name, (linear, width) in layers.items()}


class _Gptq(_Method):
    def quantize(self, index: int, block: nn.Module, layers: _Layers) -> dict[str, QuantizedWeight]:
        linears = {name: linear for name, (linear, _) in layers.items()}
        found = curvatures(linears, lambda: self.blocks.run(index, block, self.hidden))
        return {name: gptq(linear.weight, found[name], width) for name, (linear, width) in layers.items()}


class _EfficientQat(_Method):
    def __init__(self, blocks: Blocks, windows: Tensor, recipe: Recipe) -> None:
        super().__init__(blocks, windows, recipe)
        self._targets = self.hidden

    def meet(self, index: int, block: nn.Module, layers: _Layers) -> None:
        self._energies = {name: torch.zeros_like(linear.weight[0]) for name, (linear, _) in layers.items()}

        def record(name: str, inputs: Tensor, _: Tensor) -> None:
            self._energies[name] += inputs.square().sum((0, 1))

        with watching({name: linear for name, (linear, _) in layers.items()}, record):
            self._targets = self.blocks.run(index, block, self._targets)

    def quantize(self, index: int, block: nn.Module, layers: _Layers) -> dict[str, QuantizedWeight]:
        # A seed for each block, so that a resumed run draws what an unbroken one does.
        generator = torch.Generator().manual_seed(self.recipe.seed + 7919 * (index + 1))
        weighed = {name: (*layer, self._energies[name]) for name, layer in layers.items()}
        examples, training = (self.hidden, self._targets), self.recipe.training
        return train_block(block, self.blocks.bound(index, block), weighed, examples, training, generator)


_METHODS: dict[str, type[_Method]] = {"rtn": _Rtn, "gptq": _Gptq, "efficientqat": _EfficientQat}


@torch.no_grad()
def quantize_blocks(blocks: Blocks, windows: Tensor, widths: dict[str, Width], recipe: Recipe, work: Workspace) -> None:
    """Leaves every layer of `widths` in `work`."""
    if finished := sum(map(work.has, widths)):
        note(f"Resuming from {work.folder}, where {finished} of {len(widths)} layers are done")
    if finished == len(widths):
        return
    method = _METHODS[recipe.method](blocks, windows, recipe)
    with bar(f"Quantizing by {recipe.method}", len(blocks), unit="block") as progress:
        for index in range(len(blocks)):
            block, prefix = blocks.load(index), f"{block_name(index)}."
            layers = {
                part: (x, widths[prefix + part]) for part, x in linears_of(block).items() if prefix + part in widths
            }
            method.meet(index, block, layers)
            if not all(work.has(prefix + part) for part in layers):
                for part, weight in method.quantize(index, block, layers).items():
                    work.save_weight(prefix + part, weight)
            if len(windows) and index + 1 < len(blocks):
                for part, (linear, _) in layers.items():
                    linear.weight.copy_(torch.from_numpy(work.weight(prefix + part).dequantize()))
                method.hidden = blocks.run(index, block, method.hidden)
            progress.update()
