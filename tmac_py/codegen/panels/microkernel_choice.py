"""Which microkernels an instruction set has, which of them run by default, and from how many tokens."""

from tmac_py.base.errors import MissingKernelError
from tmac_py.codegen.default_table import default_settings
from tmac_py.codegen.defaults import by_designs
from tmac_py.values.instructions import Instruction
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import GRID_FORMATS, KernelFormat
from tmac_py.values.panels import Microkernel
from tmac_py.values.variants import CodeLayout

_TILINGS = {
    (Instruction.VPMADDUBSW, 32): [(16, 4)],
    (Instruction.VPDPBUSD, 32): [(16, 6), (16, 5), (32, 2)],
    (Instruction.VPDPBUSD, 64): [(64, 6), (64, 5), (64, 4)],
    (Instruction.SMLAL, 16): [(8, 4)],
    (Instruction.SDOT, 16): [(16, 4), (16, 5)],
    (Instruction.SMMLA, 16): [(8, 8), (8, 10)],
    (Instruction.SMOPA, 16): [(64, 64)],
}
"""The rows and tokens whose sums fit the registers, by the instruction and the bytes of a vector."""


def own_microkernels(isa: Isa) -> list[Microkernel]:
    """The microkernels that this instruction set adds to those of its base."""
    instructions = [Instruction.SMMLA, Instruction.SMOPA] if "i8mm" in isa.extensions else [isa.byte_dot]
    return [
        Microkernel(instruction, *tiling, is_unpaired)
        for instruction in instructions
        for tiling in _TILINGS[instruction, isa.at_full_width.vector_bytes]
        for is_unpaired in ((False, True) if instruction in (Instruction.SDOT, Instruction.SMLAL) else (False,))
    ]


def all_microkernels(isa: Isa) -> list[Microkernel]:
    return [kernel for own in isa.lineage for kernel in own_microkernels(own)]


def checked_microkernel(isa: Isa, kernel: Microkernel) -> Microkernel:
    if kernel not in all_microkernels(isa):
        raise MissingKernelError(
            f"Missing kernel: there is no {isa.name} microkernel {kernel.name}",
            "Run `tmac tune` again, or run without this kcfg",
        )
    return kernel


def default_microkernels(isa: Isa) -> dict[tuple[str, ...], Microkernel]:
    """By cores' designs. The last entry, which has none, is for all other cores."""
    return by_designs({model: Microkernel.parse(name) for model, name in default_settings(isa)["microkernels"].items()})


def _kind_of(format: KernelFormat, layout: CodeLayout) -> str:
    if format in GRID_FORMATS:
        return "grids"
    if format.has_row_levels:  # three lookups for each quad, as at 3 bits
        return "others"
    if layout is CodeLayout.PLANES and format.bits <= 2:
        return f"tables_{format.bits}"
    return "wide" if format.value_bits == 8 else "super_blocks" if format.scale_format.has_super_blocks else "others"


def least_tokens(isa: Isa, format: KernelFormat, layout: CodeLayout) -> int:
    """The smallest batch for which panels are faster than the families' kernels, or 0 if they never are."""
    return int(default_settings(isa)["panel_tokens"].get(_kind_of(format, layout), 0))
