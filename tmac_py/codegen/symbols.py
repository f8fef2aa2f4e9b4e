"""The names under which generated functions are linked."""

from typing import TypeAlias

from tmac_py.values.attention import AttentionKernel
from tmac_py.values.in_place import InPlaceKernel
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, Preparation

Generated: TypeAlias = Kernel | Preparation | AttentionKernel | InPlaceKernel


def home_isa(isa: Isa, what: Generated) -> Isa:
    """The furthest base that has the same code, which is then generated and linked once."""
    return [own for own in isa.lineage if not isinstance(what, Kernel) or what.schedule.variant in own.variants][-1]


def symbol_of(isa: Isa, what: Generated) -> str:
    """It carries the instruction set, so that one program can hold several."""
    return f"tmac_{home_isa(isa, what).symbol}_{what}"
