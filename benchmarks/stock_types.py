"""Models each stock type on ARM, on tmac's kernels and on ggml's, for tuning/left-to-ggml.toml.

python benchmarks/stock_types.py

qemu records the instructions that one product runs, and llvm-mca counts their cycles as if every load hit the cache.
Two sizes give the cost of a row and the fixed cost, and so the cost of a matrix of 2048 rows.
"""

import re
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from tabulate import tabulate

from tmac_py.bench.contest import request_cost
from tmac_py.bench.program import GGML_LIBRARIES, ggml_libraries
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.devices.local import Qemu
from tmac_py.formats.stock import TYPE_IDS
from tmac_py.llama.source import llama_source
from tmac_py.native import objects, programs, toolchain
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.stock import STOCK_SOURCES

CORES = {"cortex-a72": "cortex-a57", "cortex-a76": "neoverse-n1", "max": "neoverse-n2"}  # qemu's, and llvm-mca's
WORK = {1: 1024, 32: 256}  # tokens, and the columns that they are traced on
ROWS, MODELLED_ROWS = 32, 2048
NO_SUCH_WAY = 3
NOT_MODELLED = re.compile(r"(bl|blr|ret|svc|adrp?|mrs|dc|dmb|ldr\s+\w+, 0x)")  # llvm-mca gives a call 100 cycles


def build(device, folder):
    isa, ggml = device.description.isa, ggml_libraries(device)
    kernels = kernels_for(isa, (KernelFormat.of(source.spec(ROWS, 1024)) for source in STOCK_SOURCES.values()))
    includes = [*objects.INCLUDES, f"-I{programs.SOURCES}", f"-I{llama_source() / 'ggml/include'}"]
    source, target = Path(__file__).with_name("traced_product.c"), toolchain.static_target(isa)
    toolchain.run_cc(target, toolchain.zig_cpu(isa), [*includes, "-c", source, "-o", "main.o"], folder)
    inputs = ["main.o", *objects.kernel_objects([kernels], folder), *objects.runtime_objects(isa, for_program=True)]
    inputs += [ggml / f"lib{name}.a" for name in GGML_LIBRARIES]
    toolchain.run_zig(
        ["c++", "-target", target, "-O2", "-g0", *inputs, "-Wl,--export-dynamic", "-g", "-o", isa.name], folder
    )
    return folder / isa.name


@cache
def disassembly(program):
    command = ["llvm-objdump-19", "-d", "--no-show-raw-insn", "--mattr=+all", program]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = {int(at, 16): line for at, line in re.findall(r"^ +([0-9a-f]+):\s+(.*)", text, re.MULTILINE)}
    return lines, int(re.search(r"([0-9a-f]+) <trace_mark>:", text)[1], 16)


def trace(cpu, program, arguments):
    """None if there is no such way."""
    lines, mark = disassembly(program)
    with tempfile.NamedTemporaryFile("r") as log:
        command = [*Qemu(cpu).launcher(), "-d", "in_asm,exec,nochain", "-D", log.name, program, *map(str, arguments)]
        if (result := subprocess.run(command, capture_output=True)).returncode == NO_SUCH_WAY:
            return None
        result.check_returncode()
        text = log.read()
    listings = re.findall(r"^IN:.*\n((?:0x.*\n)+)", text, re.MULTILINE)
    blocks = (re.findall(r"^0x([0-9a-f]+):", listing, re.MULTILINE) for listing in listings)
    addresses = {int(block[0], 16): [int(at, 16) for at in block] for block in blocks}
    run = [int(at, 16) for at in re.findall(r"^Trace.*?\[[0-9a-f]+/([0-9a-f]+)/", text, re.MULTILINE)]
    first = run.index(mark)
    executed = (lines[at] for start in run[first : run.index(mark, first + 1)] for at in addresses[start])
    return [re.sub(r"0x[0-9a-f]+ <.*", ".", line) for line in executed if not NOT_MODELLED.match(line)]


def cycles(cpu, instructions):
    command = [
        "llvm-mca-19",
        "-mtriple=aarch64",
        f"-mcpu={CORES[cpu]}",
        "-iterations=1",
        "-all-views=0",
        "-summary-view",
    ]
    report = subprocess.run(command, input="\n".join(instructions), capture_output=True, text=True, check=True)
    return int(re.search(r"Total Cycles:\s+(\d+)", report.stdout)[1])


def cost(cpu, program, source, way, tokens):
    """Cycles for 64 weights and one token."""
    cols = WORK[tokens]
    traces = [
        trace(cpu, program, [way, TYPE_IDS[source.name], source.number, n, cols, tokens]) for n in (ROWS, 2 * ROWS)
    ]
    if None in traces:
        return float("inf")
    fewer, more = (cycles(cpu, instructions) for instructions in traces)
    return (fewer + (more - fewer) * (MODELLED_ROWS / ROWS - 1)) / (MODELLED_ROWS * cols * tokens / 64)


def row(cpu, program, source):
    ours, *ways = ([cost(cpu, program, source, way, tokens) for tokens in WORK] for way in range(3))
    theirs = min(ways, key=lambda costs: request_cost(*costs))
    return [program.name, CORES[cpu], source.name, *ours, *theirs, request_cost(*theirs) / request_cost(*ours)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        built = {cpu: build(Qemu(cpu), Path(scratch)) for cpu in CORES}
        rows = [x for cpu in CORES for x in pool.map(partial(row, cpu, built[cpu]), STOCK_SOURCES.values())]
    print("Modelled cycles for 64 weights and one token. A speedup under 1 leaves the type to ggml.")
    print(tabulate(rows, ["", "core", "type", "decode", "prefill", "ggml's", "ggml's", "speedup"], floatfmt=".2f"))
