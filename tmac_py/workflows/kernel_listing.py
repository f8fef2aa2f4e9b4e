"""A kernel's text, for people to read."""

from tmac_py.base.errors import InputError, MissingKernelError
from tmac_py.codegen.defaults import default_schedule
from tmac_py.codegen.families import checked_kernel
from tmac_py.codegen.planes import PlaneGeometry
from tmac_py.compiler.host import host_isa
from tmac_py.values.isa import ISAS
from tmac_py.values.kernel import KernelFormat, checked_table_bits
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.specs import WeightSpec
from tmac_py.values.variants import CodeLayout

LANGUAGES = ("tvm", "llvm", "asm")
PARTS = (*PHASES, "tables")


def kernel_source(
    language: str = "asm",
    *,
    part: str = "decode",
    bits: int = 2,
    group_size: int = 128,
    zeros: bool = True,
    isa: str | None = None,
    schedule: str | None = None,
    table_bits: int = 8,
) -> str:
    """As "tvm" IR, "llvm" IR or "asm". `part` is the product for "decode" or "prefill", or the build of the "tables".

    `isa` defaults to this machine's, and `schedule` to the one that runs without a kcfg.
    """
    for value, known in ((language, LANGUAGES), (part, PARTS), (isa or host_isa().name, tuple(ISAS))):
        if value not in known:
            raise InputError(f"There is no {value!r}", f"Give one of {', '.join(known)}")
    target, phase = ISAS[isa] if isa else host_isa(), "decode" if part == "tables" else part
    format = KernelFormat.of(WeightSpec(rows=1, cols=2 * group_size, bits=bits, group_size=group_size, zeros=zeros))
    layout = CodeLayout.PLANES if part == "tables" else None
    chosen = default_schedule(target, format, phase, table_bits=checked_table_bits(table_bits), layout=layout)
    try:
        chosen = Schedule.parse(schedule if ".p" in schedule else f"{schedule}.p0") if schedule else chosen
        kernel = checked_kernel(target, format, chosen, table_bits)
    except MissingKernelError:
        usual = default_schedule(target, format, phase).code_name
        variants, tile = ", ".join(map(str, target.variants)), PlaneGeometry.of(target).tile_rows
        fix = f"Write one like {usual}, with 1, 2 or 4 tiles of rows (of {tile} for tables) and a variant of {variants}"
        raise InputError(f"There is no {target.name} schedule {schedule}", fix) from None
    what = kernel.preparation if part == "tables" else kernel

    from tmac_py.codegen.compile import compile_function, tvm_function

    if language == "tvm":
        return str(tvm_function(target, what).script())
    return str(compile_function(target, what).inspect_source("s" if language == "asm" else "ll"))
