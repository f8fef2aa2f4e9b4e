"""Applies a method to the model, one block at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tmac_py.base.progress import bar, note
from tmac_py.nn.meta_model import float_linear
from tmac_py.quantizers.layers import Block, BlockLayer
from tmac_py.quantizers.methods import Task, method_for


def _blocks(task: Task) -> Iterator[Block]:
    blocks = task.blocks

    def layers(module: nn.Module, paths: dict[str, str]) -> dict[str, BlockLayer]:
        found = {}
        for name in (name for name in paths if name in task.widths):
            linear: Any = module.get_submodule(paths[name])
            found[name] = BlockLayer(linear, paths[name], task.widths[name], task.rotator(name, linear.in_features))
        return found

    def through_head(hidden: Tensor) -> Tensor:
        head(hidden)
        return hidden

    for index in range(len(blocks)):
        block = blocks.load(index)
        yield Block(index, block, blocks.bound(index, block), layers(block, blocks.paths(index, block)))
    if blocks.head_name in task.widths:
        head = float_linear(blocks.head.get_parameter("weight").clone(), None)  # the embedding may share the original
        yield Block(len(blocks), head, through_head, layers(head, {blocks.head_name: ""}))


@torch.no_grad()
def quantize_blocks(task: Task) -> None:
    """Saves every quantized layer in the workspace, skipping those that an interrupted run has saved."""
    blocks, work = task.blocks, task.work
    layers = [name for name in task.widths if name != blocks.embedding_name]
    if finished := sum(map(work.has, layers)):
        note(f"Resuming from {work.folder}, where {finished} of {len(layers)} layers are done")
    if finished == len(layers):
        return
    method, count = method_for(task), len(blocks) + (blocks.head_name in task.widths)
    with bar(f"Quantizing by {task.recipe.name}", count, unit="block") as progress:
        for block in _blocks(task):
            if block.index == len(blocks) and len(task.windows):
                method.enter_output_layer()
            method.observe_float_block(block)
            if not all(map(work.has, block.layers)):
                for name, weight in method.quantize(block).items():
                    work.save_weight(name, weight)
            if len(task.windows) and block.index + 1 < count:
                method.propagate(block)
            progress.update()
