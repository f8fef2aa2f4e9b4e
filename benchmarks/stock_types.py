"""Models tmac's kernels and ggml's on ARM: each stock type, for tuning/left-to-ggml.toml, and INT_N beside its peers.

python benchmarks/stock_types.py [TYPE...]

qemu records the instructions that one product runs, and llvm-mca counts their cycles as if every load hit the cache.
Two sizes give the cost of a row and the fixed cost, and so the cost of a matrix of 2048 rows.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from tabulate import tabulate

from tmac_py.bench.program import GGML_LIBRARIES, ggml_libraries
from tmac_py.codegen.defaults import default_schedule
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.devices.local import Qemu
from tmac_py.formats.stock import TYPE_IDS
from tmac_py.llama.source import llama_source
from tmac_py.native import objects, programs, toolchain
from tmac_py.timing.request import request_cost
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.schedule import PHASES
from tmac_py.values.specs import WeightSpec
from tmac_py.values.stock import STOCK_SOURCES

CORES = {
    "cortex-a57": ("cortex-a72", "41-d07-0"),
    "cortex-a55": ("cortex-a76", "41-d05-0"),
    "neoverse-n1": ("cortex-a76", "41-d0c-0"),
    "neoverse-n2": ("max", "41-d49-0"),
    "neoverse-v2": ("max", "41-d4f-0"),
}
"""For each of llvm-mca's models, a CPU of qemu with its features, and the core whose default schedules run."""
INT_N_BITS = {"Q2_0": 2, "Q2_K": 2, "Q4_0": 4}
WORK = {1: 1024, 32: 256}  # tokens, and the columns that they are traced on
ROWS, MODELLED_ROWS = 32, 2048
NO_SUCH_WAY = 3
NOT_MODELLED = re.compile(r"(bl|blr|ret|svc|adrp?|mrs|dc|dmb|ldr\s+\w+, 0x)")  # llvm-mca gives a call 100 cycles


def our_specs(name, rows, cols):
    """The type itself, and INT_N of the width that it is the peer of."""
    own = STOCK_SOURCES[name].spec(rows, cols)
    if name not in INT_N_BITS:
        return [own]
    return [own, WeightSpec(rows=rows, cols=cols, bits=INT_N_BITS[name], group_size=128, zeros=True)]


def build(device, folder):
    isa, ggml = device.description.isa, ggml_libraries(device)
    kernels = kernels_for(
        isa, (KernelFormat.of(spec) for name in STOCK_SOURCES for spec in our_specs(name, ROWS, 1024))
    )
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


@cache
def trace(cpu, program, *arguments):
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


def cycles(model, instructions):
    command = [
        "llvm-mca-19",
        "-mtriple=aarch64",
        f"-mcpu={model}",
        "-iterations=1",
        "-all-views=0",
        "-summary-view",
    ]
    report = subprocess.run(command, input="\n".join(instructions), capture_output=True, text=True, check=True)
    return int(re.search(r"Total Cycles:\s+(\d+)", report.stdout)[1])


def cost(model, program, name, way, tokens, spec_index=0):
    """Cycles for 64 weights and one token. `way` is as traced_product.c has it."""
    (cpu, core), cols = CORES[model], WORK[tokens]
    spec = our_specs(name, ROWS, cols)[spec_index]
    source = 0 if spec_index else STOCK_SOURCES[name].number
    if way == "tmac":
        way = default_schedule(Qemu(cpu).description.isa, KernelFormat.of(spec), PHASES[tokens > 1], core)
    traces = [trace(cpu, program, way, TYPE_IDS[name], source, spec.bits, n, cols, tokens) for n in (ROWS, 2 * ROWS)]
    if None in traces:
        return float("inf")
    fewer, more = (cycles(model, instructions) for instructions in traces)
    return (fewer + (more - fewer) * (MODELLED_ROWS / ROWS - 1)) / (MODELLED_ROWS * cols * tokens / 64)


def rows_of(built, name):
    rows = []
    for model, (cpu, _) in CORES.items():
        costs = partial(cost, model, built[cpu], name)
        ways = ([costs(way, tokens) for tokens in WORK] for way in ("plain", "repacked"))
        theirs = min(ways, key=lambda both: request_cost(*both))
        for index in range(1 + (name in INT_N_BITS)):
            ours = [costs("tmac", tokens, index) for tokens in WORK]
            speedups = [theirs[0] / ours[0], theirs[1] / ours[1], request_cost(*theirs) / request_cost(*ours)]
            rows.append([name, "INT_N" if index else name, model, *ours, *theirs, *speedups])
    trace.cache_clear()
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        built = {cpu: build(Qemu(cpu), Path(scratch)) for cpu in dict(CORES.values())}
        rows = [row for own in pool.map(partial(rows_of, built), sys.argv[1:] or STOCK_SOURCES) for row in own]
    print("Modelled cycles for 64 weights and one token. A request's speedup under 1 leaves the type to ggml.")
    names = ["ggml's", "ours", "core", *PHASES, "ggml's", "ggml's", "speedup", "speedup", "request"]
    print(tabulate(rows, names, floatfmt=".2f"))
