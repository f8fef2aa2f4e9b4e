"""The generated kernels as the torch operator `tmac::linear`."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.bindings.c_api import MAX_THREADS, Matrix
from tmac_py.bindings.repacked import known_matrix, repack
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.intn.tensor import dequantize
from tmac_py.values.layout import Layout
from tmac_py.values.scale_format import Levels
from tmac_py.values.specs import WeightSpec

_VERSION, _VERSION_WITH_LEVELS = 1, 2  # a layer has the lowest that can describe it
_FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_OPENMP = ("GOMP_parallel", "GOMP_barrier", "omp_get_thread_num", "omp_get_num_threads")


def header_of(layout: Layout) -> Tensor:
    levels = layout.spec.levels
    fields = [_VERSION_WITH_LEVELS, *layout.fields, int(levels)] if levels else [_VERSION, *layout.fields]
    return torch.tensor(fields, dtype=torch.int32)


def layout_of(header: Tensor) -> Layout:
    fields = header.flatten().tolist()
    if (fields[:1], len(fields)) not in (([_VERSION], 9), ([_VERSION_WITH_LEVELS], 10)):
        raise InputError(f"A layer's layout has version {fields[:1]}, and this tmac reads 1 and 2", "Upgrade tmac")
    rows, cols, bits, group_size, zeros, bm, kfactor, inputs, levels = [*fields, Levels.EVEN][1:10]
    if levels not in list(Levels):
        raise InputError(f"A layer's layout has an unknown kind of levels, {levels}", "Load the model again")
    spec = WeightSpec(rows=rows, cols=cols, bits=bits, group_size=group_size, zeros=bool(zeros), levels=Levels(levels))
    return Layout(spec, bm, kfactor, inputs)


@functools.cache
def _torch_openmp() -> object:
    """None if torch was built with another kind of thread pool."""
    library = ctypes.CDLL(torch._C.__file__)  # a lookup searches the libraries that it loaded
    if not torch._C.has_openmp or not all(hasattr(library, name) for name in _OPENMP):
        return None
    return (ctypes.c_void_p * len(_OPENMP))(*(ctypes.cast(getattr(library, x), ctypes.c_void_p) for x in _OPENMP))


def _watch(int_n: Tensor) -> bool:
    """Marks its memory copy-on-write. torch clears the mark at any write, even one that no version counter sees, as
    through `.data`. Memory that torch did not allocate cannot be marked."""
    with suppress(RuntimeError):
        torch._lazy_clone(int_n)
    return _is_unwritten(int_n)


def _is_unwritten(int_n: Tensor) -> bool:
    return bool(torch._C._is_cow_tensor(int_n))  # type: ignore[attr-defined]


def repacked(int_n: Tensor, header: Tensor, table_bits: int | None) -> Matrix:
    """Repacks on first use, and again after a write to the tensor."""
    owner = int_n.untyped_storage()  # all that a compiled graph is sure to keep of a buffer
    stamp = (int_n.storage_offset(), None if int_n.is_inference() else int_n._version, header.tolist(), table_bits)
    if matrix := known_matrix(owner, (stamp, _is_unwritten(int_n))):
        return matrix
    layout = layout_of(header)
    if int_n.dtype != torch.uint8 or int_n.shape != (layout.nbytes,):
        raise InputError(f"A layer's bytes do not fit its layout ({layout.spec})", "Load the model again")
    tuning = tuning_of(Kcfg.chosen(None), table_bits)
    return repack(owner, (stamp, _watch(int_n)), layout, bytes_of(int_n), tuning)


def bytes_of(int_n: Tensor) -> NDArray[np.uint8]:
    """A copy, because torch counts handing its own memory to NumPy as a write."""
    return int_n.clone(memory_format=torch.contiguous_format).numpy()


def _multiply(x: Tensor, int_n: Tensor, header: Tensor, rows: int, table_bits: int | None) -> Tensor:
    matrix = repacked(int_n, header, table_bits)
    width, padded_rows = matrix.layout.width, matrix.layout.spec.rows
    if x.dtype not in _FLOAT_TYPES or x.shape[-1:] != (width,) or rows > padded_rows:
        raise InputError(
            f"x is {x.dtype} of shape {tuple(x.shape)}, and the layer takes {width} columns",
            f"Give float32, float16 or bfloat16 of shape (..., {width})",
        )
    floats = x.float().contiguous()  # neither copies what already fits
    y = floats.new_empty((*x.shape[:-1], padded_rows))
    threads = min(torch.get_num_threads(), MAX_THREADS)
    matrix.multiply_at(floats.data_ptr(), y.data_ptr(), x.numel() // width, threads, _torch_openmp())
    return y.to(x.dtype) if rows == padded_rows else y[..., :rows].to(x.dtype, copy=True).contiguous()


def _shape_of_product(x: Tensor, int_n: Tensor, header: Tensor, rows: int, table_bits: int | None) -> Tensor:
    return x.new_empty((*x.shape[:-1], rows))


def _multiply_transposed(y: Tensor, int_n: Tensor, header: Tensor, cols: int) -> Tensor:
    weight = torch.from_numpy(dequantize(bytes_of(int_n), layout_of(header)))
    return (y.float() @ weight[: y.shape[-1]]).to(y.dtype)


def _keep_for_backward(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:3])
    ctx.cols = inputs[0].shape[-1]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return torch.ops.tmac.linear_transposed(gradient, *ctx.saved_tensors, ctx.cols), None, None, None, None


class _Differentiable(torch.autograd.Function):
    """The product or its transpose, for forward-mode derivatives, which torch takes for zero in an operator."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, int_n: Tensor, header: Tensor, width: int, table_bits: int | None, transposed: bool) -> Any:
        if transposed:
            return torch.ops.tmac.linear_transposed(x, int_n, header, width)
        return torch.ops.tmac.linear(x, int_n, header, width, table_bits)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        x, *ctx.weight, ctx.width, ctx.table_bits, ctx.transposed = inputs
        ctx.input_width = x.shape[-1]

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Any:
        return differentiable(tangent, *ctx.weight, ctx.width, ctx.table_bits, ctx.transposed)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return differentiable(gradient, *ctx.weight, ctx.input_width, ctx.table_bits, not ctx.transposed), *[None] * 5


differentiable: Callable[..., Tensor] = _Differentiable.apply


def _refuse_device(*arguments: object) -> Tensor:
    raise InputError("tmac's layers run on the CPU only", "Keep the model and its inputs on the CPU")


torch.library.define("tmac::linear", "(Tensor x, Tensor int_n, Tensor layout, int rows, int? table_bits) -> Tensor")
torch.library.impl("tmac::linear", "cpu", _multiply)
torch.library.impl("tmac::linear", ("cuda", "mps", "xpu"), _refuse_device)
torch.library.register_fake("tmac::linear", _shape_of_product)
torch.library.register_autograd("tmac::linear", _backward, setup_context=_keep_for_backward)

torch.library.define("tmac::linear_transposed", "(Tensor y, Tensor int_n, Tensor layout, int cols) -> Tensor")
torch.library.impl("tmac::linear_transposed", "cpu", _multiply_transposed)
torch.library.register_fake("tmac::linear_transposed", lambda y, _, __, cols: y.new_empty((*y.shape[:-1], cols)))
