"""What a researcher's own quantizer is given, and what it must give back."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.values.weights import QuantizedWeight


@dataclass(frozen=True, slots=True, kw_only=True)
class Layer:
    """The tensors are float32 copies on the CPU. With `rotate`, both are rotated already."""

    name: str
    weight: Tensor
    """[row, column], with a row for each output."""
    hessian: Tensor
    """[column, column]: the mean of x x^T, over the inputs that the quantized blocks before give."""
    bits: int
    group_size: int


CustomMethod = Callable[[Layer], QuantizedWeight]


def checked_weight(name: str, weight: object, shape: tuple[int, ...]) -> QuantizedWeight:
    if not isinstance(weight, QuantizedWeight):
        raise InputError(f"The weight for {name} is a {type(weight).__name__}", "Give a QuantizedWeight")
    if weight.shape != tuple(shape):
        raise InputError(
            f"The weight for {name} has shape {weight.shape}, and the layer {tuple(shape)}",
            "Give a row for each output, and a column for each input",
        )
    return weight
