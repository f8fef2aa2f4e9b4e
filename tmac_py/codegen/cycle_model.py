"""What llvm-mca's model of a core makes of a generated kernel. It assumes that every load hits the cache."""

import re
import shutil
import subprocess
from collections.abc import Sequence

from tmac_py.base.errors import ToolError
from tmac_py.codegen.assembly_loops import group_trace, traced_work
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel

_BATCH_TOKENS = 32
_MODELLED_INSTRUCTIONS = 20000  # enough iterations that filling the pipeline once does not count


def mca_cycles(instructions: Sequence[str], arch: str, core: str, iterations: int = 1) -> int:
    """The total cycles of so many iterations of these instructions."""
    mca = shutil.which("llvm-mca-19")
    if mca is None:
        raise ToolError("llvm-mca-19 is not installed", "Install it, as with `apt install llvm-19`")
    command = [mca, f"-mtriple={arch}", f"-mcpu={core}", f"-iterations={iterations}", "-all-views=0", "-summary-view"]
    report = subprocess.run(command, input="\n".join(instructions), capture_output=True, text=True)
    if report.returncode or not (total := re.search(r"Total Cycles:\s+(\d+)", report.stdout)):
        raise ToolError(f"llvm-mca cannot model {core}: {report.stderr[:300]}", "Name a core that has this code")
    return int(total[1])


def modelled_cycles(assembly: str, isa: Isa, kernel: Kernel, cores: Sequence[str]) -> list[float]:
    """For 64 weights and one token, on each core: the whole loop over groups, with its scaling and prefetching."""
    trace = [re.sub(r"\.LBB\w+", ".", line) for line in group_trace(assembly, isa, kernel, _BATCH_TOKENS)]
    iterations = _MODELLED_INSTRUCTIONS // len(trace) + 1
    work = iterations * traced_work(kernel, _BATCH_TOKENS) / 64
    return [mca_cycles(trace, isa.arch, core, iterations) / work for core in cores]
