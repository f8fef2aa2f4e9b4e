"""A rotation of a layer's input, in torch."""

import torch
from torch import Tensor, nn

from tmac_py.values.rotation import Rotation, hadamard
from tmac_py.values.weights import Array


class Rotator(nn.Module):
    """Along the last axis, so it rotates inputs and weights alike, and leaves their product as it was."""

    signs: Tensor
    block: Tensor

    def __init__(self, rotation: Rotation, width: int) -> None:
        super().__init__()
        # Whole numbers, so that casting the model does not round them.
        self.register_buffer("signs", torch.tensor(rotation.signs_for(width), dtype=torch.int8))
        self.register_buffer("block", torch.tensor(hadamard(rotation.block_size)), persistent=False)

    def _mixed(self, x: Tensor) -> Tensor:
        size = len(self.block)
        mixed: Tensor = x.float().reshape(-1, size) @ (self.block.float() / size**0.5)
        return mixed.view(x.shape).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return self._mixed(x * self.signs)

    def undo(self, x: Tensor) -> Tensor:
        return self._mixed(x) * self.signs


class Reorderer(nn.Module):
    """A rotation that only moves columns."""

    order: Tensor

    def __init__(self, order: Array) -> None:
        super().__init__()
        self.register_buffer("order", torch.tensor(order))

    def forward(self, x: Tensor) -> Tensor:
        return x[..., self.order]

    def undo(self, x: Tensor) -> Tensor:
        return x[..., self.order.argsort()]


class RotatedLayer(nn.Module):
    def __init__(self, rotator: Rotator | Reorderer, layer: nn.Module) -> None:
        super().__init__()
        self.rotator, self.layer = rotator, layer

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layer(self.rotator(x))
        return y


def rotator_for(rotation: Rotation | None, module: str, width: int) -> Rotator | None:
    return Rotator(rotation, width) if rotation and module in rotation.modules else None


def with_rotation(rotator: Rotator | Reorderer | None, layer: nn.Module) -> nn.Module:
    return RotatedLayer(rotator, layer) if rotator else layer
