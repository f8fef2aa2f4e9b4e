"""From TVM IR to an object that exports one C symbol and needs no TVM runtime."""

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


def tvm_function(isa: Isa, what: Kernel | Preparation) -> Any:
    """A PrimFunc: `script()` gives its text."""
    with IRBuilder() as builder, T.prim_func():
        T.func_attr({"global_symbol": what.symbol, "calling_conv": _C_CALLING_CONVENTION})
        if isinstance(what, Kernel):
            (TableProduct if what.schedule.method == "tables" else DirectProduct)(isa, what).emit()
        elif what.method == "tables":
            emit_tables(what.group_cols, what.table_bits)
        else:
            emit_rounding(isa, what.group_cols)
    return builder.get()


def compile_function(isa: Isa, what: Kernel | Preparation) -> Any:
    """A TVM module: `write_to_file` gives the object, and `inspect_source("s")` the assembly."""
    # A Cortex-A55 stalls on `ldp` of two vectors.
    tuning = ["slow-paired-128"] * (isinstance(what, Kernel) and what.schedule.has("unpaired"))
    options: dict[str, Any] = {"kind": "llvm", "mtriple": f"{isa.arch}-linux-gnu", "mcpu": isa.base_cpu}
    if features := [*isa.extensions, *tuning]:
        options["mattr"] = [f"+{feature}" for feature in features]
    target, passes = tvm.target.Target(options), tirx.transform
    lower = tvm.ir.transform.Sequential([passes.BindTarget(target), passes.FlattenBuffer(), passes.LowerIntrin()])
    return tvm.get_global_func("target.build.llvm")(lower(tvm.IRModule({what.symbol: tvm_function(isa, what)})), target)
