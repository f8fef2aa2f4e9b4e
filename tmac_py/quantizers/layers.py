"""The layers that a method is given, one block's at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn

from tmac_py.formats.block_weight import BlockWeight
from tmac_py.nn.rotation import Reorderer, Rotator
from tmac_py.quantizers.widths import Target, Width
from tmac_py.values.weights import QuantizedWeight

Weight: TypeAlias = QuantizedWeight | BlockWeight


@dataclass(frozen=True, slots=True)
class BlockLayer:
    """The block itself is never rotated: weights and statistics are, on their way to the rounding."""

    linear: nn.Linear
    path: str
    """Within its block."""
    width: Target
    rotator: Rotator | Reorderer | None

    @property
    def checkpoint_width(self) -> Width:
        """For the methods that write only checkpoints."""
        assert isinstance(self.width, Width)
        return self.width

    def rotated(self, values: Tensor) -> Tensor:
        rotated: Tensor = self.rotator(values) if self.rotator else values
        return rotated

    def rotated_hessian(self, matrix: Tensor) -> Tensor:
        return self.rotated(self.rotated(matrix.T).T)

    @property
    def weight(self) -> Tensor:
        return self.rotated(self.linear.weight.detach())

    def assign(self, weight: Weight) -> None:
        values = torch.from_numpy(weight.dequantize()).to(self.linear.weight.device)
        self.linear.weight.copy_(self.rotator.undo(values) if self.rotator else values)


@dataclass(frozen=True, slots=True)
class Block:
    """The output layer counts as a block after the last, which hands its input on unchanged."""

    index: int
    module: nn.Module
    call: Callable[[Tensor], Tensor]
    layers: dict[str, BlockLayer]
    """Those to quantize, by their names in the checkpoint."""

    @property
    def linears(self) -> dict[str, nn.Linear]:
        return {name: layer.linear for name, layer in self.layers.items()}
