"""A backward pass through a model that is in memory one block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tmac_py.base.progress import bar
from tmac_py.nn.blocks import Blocks, forward_hooks

AtLayers = dict[str, tuple[Tensor, Tensor]]
"""For one window: each linear layer's input, and the gradient at its output."""


@dataclass(frozen=True, slots=True)
class BlockGradients:
    index: int
    block: nn.Module
    hidden: Tensor
    """The block's input."""
    windows: Iterator[AtLayers]
    """Must be read to the end, because reading it computes the gradients that the previous block needs."""
    gradients: list[Tensor]
    """Each window's gradient at the block's input, once `windows` has been read."""


def _through_block(
    blocks: Blocks, index: int, block: nn.Module, hidden: Tensor, gradients: list[Tensor]
) -> Iterator[AtLayers]:
    """Replaces `gradients`, which are at the block's output, by those at its input."""
    seen: AtLayers = {}
    for number, window in enumerate(hidden[:, None]):
        with (
            torch.enable_grad(),
            forward_hooks(blocks.linears(index, block), lambda name, x, y: seen.update({name: (x, y)})),
        ):
            output = blocks.bound(index, block)(leaf := window.clone().requires_grad_())
        wanted = [leaf, *(y for _, y in seen.values())]
        gradients[number], *at_layers = torch.autograd.grad(output, wanted, gradients[number], materialize_grads=True)
        yield {name: (x.detach(), at_layer) for (name, (x, _)), at_layer in zip(seen.items(), at_layers, strict=True)}


@torch.no_grad()
def backward_pass(
    blocks: Blocks, windows: Tensor, output_gradient: Callable[[int, Tensor], Tensor]
) -> Iterator[BlockGradients]:
    """From the last block to the first. `output_gradient` takes a window's number and its last hidden state."""
    inputs = [blocks.embed(windows, copies=len(blocks) + 2)]
    with bar("Running the float model", len(blocks), unit="block", leave=False) as progress:
        for index in range(len(blocks)):
            inputs.append(blocks.run(index, blocks.load(index), inputs[-1]))
            progress.update()
    gradients = []
    with bar("Running the output layer", len(windows), unit="window", leave=False) as progress:
        for number, window in enumerate(inputs.pop()):
            gradients.append(output_gradient(number, window)[None])
            progress.update()
    with bar("Measuring the layers", len(blocks), unit="block", leave=False) as progress:
        for index in reversed(range(len(blocks))):
            block, hidden = blocks.load(index), inputs.pop()
            yield BlockGradients(
                index, block, hidden, _through_block(blocks, index, block, hidden, gradients), gradients
            )
            progress.update()
