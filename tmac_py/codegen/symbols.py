"""The names under which generated functions are linked."""

from typing import TypeAlias

from tmac_py.values.attention import AttentionKernel
from tmac_py.values.in_place import InPlaceKernel
from tmac_py.values.isa import NEON_DOTPROD, NEON_I8MM, Isa, isas_of
from tmac_py.values.kernel import Kernel, Preparation

Generated: TypeAlias = Kernel | Preparation | AttentionKernel | InPlaceKernel


def home_isa(isa: Isa, what: Generated) -> Isa:
    """The least that has the same code, which is then generated and linked once. Attention and the in-place
    products need no extension, and i8mm adds only its own variant to dotprod."""
    if isinstance(what, AttentionKernel | InPlaceKernel):
        return isas_of(isa.arch)[-1].on(isa.system)
    is_own = isinstance(what, Kernel) and what.schedule.variant not in NEON_DOTPROD.variants
    return NEON_DOTPROD.on(isa.system) if isa.name == NEON_I8MM.name and not is_own else isa


def symbol_of(isa: Isa, what: Generated) -> str:
    """It carries the instruction set, so that one program can hold several."""
    return f"tmac_{home_isa(isa, what).symbol}_{what}"
