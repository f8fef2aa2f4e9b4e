"""What llvm-mca's model of a core makes of a generated kernel. It assumes that every load hits the cache."""

import re
import shutil
import subprocess
from collections.abc import Sequence

from tmac_py.base.errors import ToolError
from tmac_py.codegen.assembly_loops import group_trace
from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel
from tmac_py.values.variants import CodeLayout, Family

_BATCH_TOKENS = 32
_MODELLED_INSTRUCTIONS = 20000  # enough turns of the loop that filling the pipeline once does not count


def modelled_cycles(assembly: str, isa: Isa, kernel: Kernel, cores: Sequence[str]) -> list[float]:
    """For 64 weights and one token, on each core: the whole loop over groups, with its scaling and prefetching."""
    mca = shutil.which("llvm-mca-19")
    if mca is None:
        raise ToolError("llvm-mca-19 is not installed", "Install it, as with `apt install llvm-19`")
    trace = group_trace(assembly, isa, kernel, _BATCH_TOKENS)
    source, turns = re.sub(r"\.LBB\w+", ".", "\n".join(trace)), _MODELLED_INSTRUCTIONS // len(trace) + 1
    schedule, cols = kernel.schedule, kernel.format.group_cols
    takes_all = schedule.family is Family.DOTS or (schedule.layout is CodeLayout.BYTES and schedule.tokens > 1)
    cols = max(cols, BLOCK_COLS) if schedule.layout is CodeLayout.BYTES else cols
    work = turns * (_BATCH_TOKENS if takes_all else schedule.tokens) * schedule.rows * cols / 64

    def on(core: str) -> float:
        command = [
            mca,
            f"-mtriple={isa.arch}",
            f"-mcpu={core}",
            f"-iterations={turns}",
            "-all-views=0",
            "-summary-view",
        ]
        report = subprocess.run(command, input=source, capture_output=True, text=True)
        if report.returncode or not (total := re.search(r"Total Cycles:\s+(\d+)", report.stdout)):
            raise ToolError(f"llvm-mca cannot model {core}: {report.stderr[:300]}", "Name a core that has this code")
        return int(total[1]) / work

    return list(map(on, cores))
