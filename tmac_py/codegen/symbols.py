"""The names under which generated functions are linked."""

from tmac_py.values.isa import NEON_DOTPROD, NEON_I8MM, Isa
from tmac_py.values.kernel import Kernel, Preparation


def home_isa(isa: Isa, what: Kernel | Preparation) -> Isa:
    """i8mm adds only its own variant. All its other code is dotprod's, and is generated and linked once for both."""
    is_own = isinstance(what, Kernel) and what.schedule.variant not in NEON_DOTPROD.variants
    return NEON_DOTPROD.on(isa.system) if isa.name == NEON_I8MM.name and not is_own else isa


def symbol_of(isa: Isa, what: Kernel | Preparation) -> str:
    """It carries the instruction set, so that one program can hold several."""
    return f"tmac_{home_isa(isa, what).symbol}_{what}"
