"""A linear layer on the generated kernels."""

from typing import Any

import torch
from torch import Tensor, nn

from tmac_py.base.errors import InputError
from tmac_py.native.matmul import padded_int_n
from tmac_py.native.repacked import forget
from tmac_py.nn import operator
from tmac_py.values.kernel import checked_table_bits
from tmac_py.values.weights import QuantizedWeight


def _after_loading(layer: "Linear", _: Any) -> None:
    forget(layer.int_n.untyped_storage())  # a write under inference_mode leaves no other trace
    operator.repacked(layer.int_n, layer.layout, layer.table_bits)


class Linear(nn.Module):
    """y = x @ W.T + bias for x of float32, float16 or bfloat16, on as many threads as torch uses.

    The state is the weight as INT_N bytes, their layout and the bias, so casting the module leaves W as it is.
    Gradients reach x and the bias, through the dequantized weight. `table_bits` is as in `matmul`.
    """

    int_n: Tensor
    layout: Tensor
    bias: Tensor | None

    def __init__(self, weight: QuantizedWeight, bias: Tensor | None = None, *, table_bits: int | None = None) -> None:
        super().__init__()
        if not isinstance(weight, QuantizedWeight):
            raise InputError(f"The weight is a {type(weight).__name__}", "Give a QuantizedWeight")
        self.out_features, self.in_features = weight.shape
        if bias is not None and not (isinstance(bias, Tensor) and bias.shape == (self.out_features,)):
            raise InputError("The bias does not fit the weight", f"Give a tensor of shape ({self.out_features},)")
        self.table_bits = None if table_bits is None else checked_table_bits(table_bits)
        layout, int_n = padded_int_n(weight)
        self.register_buffer("int_n", torch.from_numpy(int_n))
        self.register_buffer("layout", operator.header_of(layout))
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias.detach(), bias.requires_grad))
        self.register_load_state_dict_post_hook(_after_loading)  # type: ignore[no-untyped-call]
        operator.repacked(self.int_n, self.layout, self.table_bits)  # so that a fault shows now, not in a forward pass

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.tmac.linear.default(x, self.int_n, self.layout, self.out_features, self.table_bits)
        return y if self.bias is None else y.add_(self.bias)

    def extra_repr(self) -> str:
        return str(operator.layout_of(self.layout).spec) + ", 16-bit tables" * (self.table_bits == 16)
