"""Forward passes of every batch through a block, which pause before a layer until that layer has been rounded.

Each batch runs in a coroutine of its own, so nothing is computed twice, and no architecture need be known.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from greenlet import getcurrent, greenlet
from torch import Tensor, nn

from tmac_py.nn.blocks import batches
from tmac_py.quantizers.layers import Block

Arguments = dict[nn.Module, tuple[Any, ...]]


class PausedForward:
    def __init__(self, block: Block, hidden: Tensor) -> None:
        self._passes = {greenlet(partial(block.call, part)): Arguments() for part in batches(hidden)}
        self._halt: nn.Module | None = None

    def hook(self, module: nn.Module, arguments: tuple[Any, ...]) -> None:
        """The forward pre-hook for each module whose arguments are wanted, or at which the passes are to pause."""
        if (current := getcurrent()) in self._passes and current.parent is not None:
            self._passes[current][module] = arguments
            if module is self._halt:
                current.parent.switch()

    def up_to(self, module: nn.Module) -> Iterator[Arguments]:
        """Runs each batch until it is about to call `module`, and yields the arguments of the hooked modules so far."""
        self._halt = module
        for coroutine, seen in self._passes.items():
            coroutine.switch()
            yield seen
            del seen[module]

    def outputs(self) -> Tensor:
        self._halt = None
        return torch.cat([coroutine.switch() for coroutine in self._passes])
