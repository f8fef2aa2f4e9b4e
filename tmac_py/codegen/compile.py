"""From TVM IR to an object that exports one C symbol and needs no TVM runtime."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tvm
from tvm import tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from tmac_py.codegen.direct import DirectProduct
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.product import TableProduct
from tmac_py.codegen.rounding import emit_rounding
from tmac_py.codegen.schedule import Kernel, Preparation
from tmac_py.codegen.tables import emit_tables

_C_CALLING_CONVENTION = 1


def _compile(isa: Isa, symbol: str, emit: Callable[[], None], tuning: Sequence[str] = ()) -> Any:
    with IRBuilder() as builder, T.prim_func():
        T.func_attr({"global_symbol": symbol, "calling_conv": _C_CALLING_CONVENTION})
        emit()
    options: dict[str, Any] = {"kind": "llvm", "mtriple": f"{isa.arch}-linux-gnu", "mcpu": isa.base_cpu}
    if features := [*isa.extensions, *tuning]:
        options["mattr"] = [f"+{feature}" for feature in features]
    target, passes = tvm.target.Target(options), tirx.transform
    lower = tvm.ir.transform.Sequential([passes.BindTarget(target), passes.FlattenBuffer(), passes.LowerIntrin()])
    return tvm.get_global_func("target.build.llvm")(lower(tvm.IRModule({symbol: builder.get()})), target)


def compile_function(isa: Isa, what: Kernel | Preparation) -> Any:
    """A TVM module: `write_to_file` gives the object, and `inspect_source("s")` the assembly."""
    if isinstance(what, Preparation):
        emit = emit_tables if what.method == "tables" else partial(emit_rounding, isa)
        return _compile(isa, what.symbol, partial(emit, what.group_cols))
    frame = TableProduct if what.schedule.method == "tables" else DirectProduct
    tuning = ["slow-paired-128"] * what.schedule.has("unpaired")  # a Cortex-A55 stalls on `ldp` of two vectors
    return _compile(isa, what.symbol, lambda: frame(isa, what).emit(), tuning)
