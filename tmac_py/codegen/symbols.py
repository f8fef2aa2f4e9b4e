"""The names under which generated functions are linked."""

from typing import TypeAlias

from tmac_py.codegen.panels.microkernel_choice import own_microkernels
from tmac_py.values.attention import AttentionKernel, TileKernel
from tmac_py.values.float_kernels import Activation, Recurrence
from tmac_py.values.in_place import InPlaceKernel
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, Preparation
from tmac_py.values.panels import Fold, PanelProduct, Rounding
from tmac_py.values.variants import CodeLayout

Generated: TypeAlias = (
    Kernel
    | Preparation
    | Fold
    | Rounding
    | PanelProduct
    | AttentionKernel
    | TileKernel
    | InPlaceKernel
    | Activation
    | Recurrence
)


def _has_same_code(base: Isa, isa: Isa, what: Generated) -> bool:
    if isinstance(what, PanelProduct | Rounding):
        return any(own.instruction is what.instruction for own in own_microkernels(base))
    if isinstance(what, TileKernel | Activation | Recurrence):
        return base.wider_bytes == isa.wider_bytes
    if isinstance(what, AttentionKernel):
        return base == isa
    if isinstance(what, Kernel) and what.schedule.variant not in base.variants:
        return False
    family = (
        what.schedule.family if isinstance(what, Kernel) else what.family if isinstance(what, Preparation) else None
    )
    is_of_bytes = isinstance(what, Fold) or (family and family.layout is CodeLayout.BYTES)
    return not is_of_bytes or base.byte_dot is isa.byte_dot


def home_isa(isa: Isa, what: Generated) -> Isa:
    """The furthest base of `isa` that has the same code for `what`, so that the code is generated and linked once."""
    return [base for base in isa.lineage if _has_same_code(base, isa, what)][-1]


def symbol_of(isa: Isa, what: Generated) -> str:
    """The symbol names the instruction set, so that one program can hold several."""
    return f"tmac_{home_isa(isa, what).symbol}_{what}"
