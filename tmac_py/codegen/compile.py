"""From TVM IR to an object that exports one C symbol and needs no TVM runtime."""

from typing import Any

import tvm
from tvm import tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from tmac_py.base.system import MACOS
from tmac_py.codegen.attention.cache_rows import emit_widen
from tmac_py.codegen.attention.score import emit_prepare, emit_score
from tmac_py.codegen.attention.softmax import emit_cap, emit_softmax
from tmac_py.codegen.attention.tiles import emit_tile_stage
from tmac_py.codegen.attention.weighted_sum import emit_weighted_sum
from tmac_py.codegen.delta_rule import emit_delta_rule
from tmac_py.codegen.elementwise import emit_activation
from tmac_py.codegen.families import FAMILIES
from tmac_py.codegen.in_place import emit_in_place
from tmac_py.codegen.panels.fold import FoldEmitter
from tmac_py.codegen.panels.microkernel import VectorMicrokernel
from tmac_py.codegen.panels.rounding import RoundingEmitter
from tmac_py.codegen.panels.sme import MatrixMicrokernel
from tmac_py.codegen.symbols import Generated, home_isa, symbol_of
from tmac_py.values.attention import Stage, TileKernel
from tmac_py.values.float_kernels import Activation, Recurrence
from tmac_py.values.in_place import InPlaceKernel
from tmac_py.values.instructions import Instruction
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, Preparation
from tmac_py.values.panels import Fold, Microkernel, PanelProduct, Rounding
from tmac_py.values.variants import TableVariant, Variant

_C_CALLING_CONVENTION = 1
_CACHE_STAGES = {
    Stage.PREPARE: emit_prepare,
    Stage.SCORE: emit_score,
    Stage.MIX: emit_weighted_sum,
    Stage.WIDEN: emit_widen,
}


def tvm_function(isa: Isa, what: Generated) -> Any:
    """A PrimFunc: `script()` gives its text."""
    with IRBuilder() as builder, T.prim_func():
        T.func_attr({"global_symbol": symbol_of(isa, what), "calling_conv": _C_CALLING_CONVENTION})
        if isinstance(what, Kernel):
            FAMILIES[what.schedule.family].emit_product(isa, what)
        elif isinstance(what, Preparation):
            FAMILIES[what.family].emit_preparation(isa, what)
        elif isinstance(what, Fold):
            FoldEmitter(isa, what).emit()
        elif isinstance(what, Rounding):
            RoundingEmitter(what, isa.at_full_width.vector_bytes // 4).emit()
        elif isinstance(what, PanelProduct):
            (MatrixMicrokernel(what) if what.instruction is Instruction.SMOPA else VectorMicrokernel(isa, what)).emit()
        elif isinstance(what, InPlaceKernel):
            emit_in_place(isa, what)
        elif isinstance(what, Activation):
            emit_activation(what)
        elif isinstance(what, Recurrence):
            emit_delta_rule(isa.at_full_width)
        elif isinstance(what, TileKernel):
            emit_tile_stage(isa.at_full_width, what)
        elif what.cache:
            _CACHE_STAGES[what.stage](isa.at_full_width, what)
        else:
            (emit_cap if what.stage is Stage.CAP else emit_softmax)()
    return builder.get()


def _inner_loop(what: Generated) -> Variant | Microkernel | None:
    if isinstance(what, Kernel):
        return what.schedule.variant
    return what.microkernel if isinstance(what, PanelProduct) else None


def compile_function(isa: Isa, what: Generated) -> Any:
    """A TVM module: `write_to_file` gives the object, and `inspect_source("s")` the assembly."""
    isa = home_isa(isa, what)
    variant = _inner_loop(what)
    features = [*isa.extensions, *(["reserve-x18"] if isa.arch == "aarch64" else [])]  # Android keeps it for itself
    if variant and variant.is_unpaired:
        features.append("slow-paired-128")
    if isinstance(variant, Microkernel) and variant.needs:
        features.append(variant.needs)
    triple = "aarch64-apple-macosx13.0" if isa.system == MACOS else f"{isa.arch}-linux-gnu"
    options: dict[str, Any] = {"kind": "llvm", "mtriple": triple, "mcpu": isa.base_cpu}
    if features:
        options["mattr"] = [f"+{feature}" for feature in features]
    target, passes = tvm.target.Target(options), tirx.transform
    # FlattenBuffer splits each load into bytes, which LLVM takes five times as long to compile. But LLVM rejoins the
    # bytes just before their use. Without that order the `tables` kernels spill, and stall in-order cores.
    splitting = [passes.FlattenBuffer()] if isinstance(variant, TableVariant) else []
    lower = tvm.ir.transform.Sequential([passes.BindTarget(target), *splitting, passes.LowerIntrin()])
    return tvm.get_global_func("target.build.llvm")(
        lower(tvm.IRModule({symbol_of(isa, what): tvm_function(isa, what)})), target
    )
