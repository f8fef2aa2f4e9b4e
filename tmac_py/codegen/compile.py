"""From TVM IR to an object that exports one C symbol and needs no TVM runtime."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from tmac_py.codegen.isa import Isa
from tmac_py.codegen.product import emit_product
from tmac_py.codegen.schedule import Kernel
from tmac_py.codegen.tables import emit_tables

_C_CALLING_CONVENTION = 1


def _compile(isa: Isa, symbol: str, emit: Callable[[], None]) -> Any:
    with IRBuilder() as builder, T.prim_func():
        T.func_attr({"global_symbol": symbol, "calling_conv": _C_CALLING_CONVENTION})
        emit()
    options: dict[str, Any] = {"kind": "llvm", "mtriple": f"{isa.arch}-linux-gnu", "mcpu": isa.base_cpu}
    if isa.extensions:
        options["mattr"] = [f"+{extension}" for extension in isa.extensions]
    target, passes = tvm.target.Target(options), tirx.transform
    lower = tvm.ir.transform.Sequential([passes.BindTarget(target), passes.FlattenBuffer(), passes.LowerIntrin()])
    return tvm.get_global_func("target.build.llvm")(lower(tvm.IRModule({symbol: builder.get()})), target)


def compile_tables(isa: Isa, block_cols: int) -> Any:
    """A TVM module: `write_to_file` gives the object, and `inspect_source("s")` the assembly."""
    return _compile(isa, f"tmac_tables_{block_cols}", lambda: emit_tables(block_cols))


def compile_product(isa: Isa, kernel: Kernel) -> Any:
    return _compile(isa, kernel.symbol, lambda: emit_product(isa, kernel))
