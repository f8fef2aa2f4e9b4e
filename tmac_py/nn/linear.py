"""A linear layer on the generated kernels."""

import traceback
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from tmac_py.base.errors import InputError
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.bindings.repacked import forget
from tmac_py.intn.tensor import rows_before_padding
from tmac_py.nn import operator
from tmac_py.values.kernel import checked_table_bits
from tmac_py.values.weights import QuantizedWeight


def refuse_to_save(*arguments: object, **options: object) -> NoReturn:
    raise InputError(
        "transformers would save a folder that loads with random weights in place of tmac's layers",
        "Keep the checkpoint that this model came from, or save its state_dict()",
    )


def _before_saving(*_: object) -> None:
    """A layer that was placed by hand does not know its model, so it looks for `save_pretrained` on the stack."""
    if any(frame.f_code.co_name == "save_pretrained" for frame, _ in traceback.walk_stack(None)):
        refuse_to_save()


def _rows_before_padding(int_n: Tensor, header: Tensor) -> int:
    return rows_before_padding(operator.bytes_of(int_n), operator.layout_of(header))


def _before_loading(layer: "Linear", state: dict[str, Any], prefix: str, *_: Any) -> None:
    int_n, header = state.get(f"{prefix}int_n"), state.get(f"{prefix}layout")
    if int_n is None or header is None:
        return  # torch reports the missing key
    if (stated := operator.layout_of(header).spec).levels != (own := operator.layout_of(layer.layout).spec).levels:
        raise InputError(
            f"The state {prefix}int_n ({stated}) and this layer ({own}) differ in their levels",
            "Load it into a layer that was made with the same shape of levels",
        )
    rows, cols = _rows_before_padding(int_n, header), operator.layout_of(header).width
    has_its_rows = rows == layer.out_features or rows == _rows_before_padding(layer.int_n, layer.layout)
    if int_n.shape == layer.int_n.shape and not (has_its_rows and cols == layer.in_features):
        raise InputError(
            f"The state {prefix}int_n is of a {rows} x {cols} layer, and this one is {layer.out_features} x "
            f"{layer.in_features}",
            "Load it into a layer of its own shape",
        )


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
        self.register_buffer("int_n", torch.tensor(int_n))  # in memory of torch's own, where writes show
        self.register_buffer("layout", operator.header_of(layout))
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias.detach(), bias.requires_grad))
        self.register_state_dict_pre_hook(_before_saving)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_before_loading)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_post_hook(_after_loading)  # type: ignore[no-untyped-call]
        operator.repacked(self.int_n, self.layout, self.table_bits)  # so that a fault shows now, not in a forward pass

    def forward(self, x: Tensor) -> Tensor:
        arguments = x, self.int_n, self.layout, self.out_features, self.table_bits
        if forward_ad._current_level >= 0:
            return operator.differentiable(*arguments, False) + (0 if self.bias is None else self.bias.to(x.dtype))
        y: Tensor = torch.ops.tmac.linear.default(*arguments)
        return y if self.bias is None else y.add_(self.bias)

    def extra_repr(self) -> str:
        return str(operator.layout_of(self.layout).spec) + ", 16-bit tables" * (self.table_bits == 16)
