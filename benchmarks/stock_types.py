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
from itertools import chain, compress
from pathlib import Path

from tabulate import tabulate

from tmac_py.bench.peer_builds import GGML_LIBRARIES, ggml_libraries
from tmac_py.codegen.cycle_model import mca_cycles
from tmac_py.codegen.defaults import default_schedule
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler import objects, programs, toolchain
from tmac_py.devices.local import Qemu
from tmac_py.formats.ggml_types import TYPE_IDS
from tmac_py.llama_build.source import llama_source
from tmac_py.timing.request import request_cost
from tmac_py.values.block_types import GGML_TYPES
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.schedule import PHASES
from tmac_py.values.specs import WeightSpec

CORES = {
    "cortex-a57": ("cortex-a72", "41-d07-0"),
    "cortex-a55": ("cortex-a76", "41-d05-0"),
    "neoverse-n1": ("cortex-a76", "41-d0c-0"),
    "neoverse-n2": ("max", "41-d49-0"),
    "neoverse-v2": ("max", "41-d4f-0"),
}
"""For each of llvm-mca's models, a CPU of qemu with its features, and the core whose default schedules run."""
GGML_WAYS = ("plain", "repacked")
INT_N_BITS = {"Q2_0": 2, "Q2_K": 2, "Q4_0": 4}
WORK = {1: (32, 1024), 32: (16, 256)}  # tokens, and the rows and columns that they are traced on
MODELLED_ROWS = 2048
NOT_MODELLED = re.compile(r"(bl|blr|ret|svc|adrp?|mrs|dc|dmb|ldr\s+\w+, 0x)")  # llvm-mca gives a call 100 cycles


def our_specs(name, rows, cols):
    """The type itself, and INT_N of the width that it is the peer of."""
    own = GGML_TYPES[name].spec(rows, cols)
    if name not in INT_N_BITS:
        return [own]
    return [own, WeightSpec(rows=rows, cols=cols, bits=INT_N_BITS[name], group_size=128, zeros=True)]


def build(device, kernels, folder):
    isa, ggml = device.description.isa, ggml_libraries(device)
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


def traces(cpu, program, products):
    """The instructions of each product that there is a way to do. One run does all, as starting it takes longest."""
    lines, mark = disassembly(program)
    with tempfile.NamedTemporaryFile("r") as log:
        command = [*Qemu(cpu).launcher(), "-d", "in_asm,exec,nochain", "-D", log.name, program]
        result = subprocess.run([*command, *map(str, chain(*products))], capture_output=True, check=True)
        text = log.read()
    listings = re.findall(r"^IN:.*\n((?:0x.*\n)+)", text, re.MULTILINE)
    blocks = (re.findall(r"^0x([0-9a-f]+):", listing, re.MULTILINE) for listing in listings)
    addresses = {int(block[0], 16): [int(at, 16) for at in block] for block in blocks}
    run = [int(at, 16) for at in re.findall(r"^Trace.*?\[[0-9a-f]+/([0-9a-f]+)/", text, re.MULTILINE)]
    marks = [index for index, start in enumerate(run) if start == mark]
    done, found = compress(products, map(int, result.stdout.split())), {}
    for product, first, last in zip(done, marks[::2], marks[1::2], strict=True):
        executed = (lines[at] for start in run[first:last] for at in addresses[start])
        found[product] = [re.sub(r"0x[0-9a-f]+ <.*", ".", line) for line in executed if not NOT_MODELLED.match(line)]
    return found


def two_sizes(model, name, way, tokens):
    """The arguments of traced_product.c. A way is "plain", "repacked", or the number of one of our specs."""
    (cpu, core), (rows, cols) = CORES[model], WORK[tokens]
    spec, source = our_specs(name, rows, cols)[way == 1], 0 if way == 1 else GGML_TYPES[name].number
    if way not in GGML_WAYS:
        way = default_schedule(Qemu(cpu).description.isa, KernelFormat.of(spec), PHASES[tokens > 1], core)
    return [(way, TYPE_IDS[name], source, spec.bits, count, cols, tokens) for count in (rows, 2 * rows)]


def cost(model, name, traced, way, tokens):
    """Cycles for 64 weights and one token."""
    (rows, cols), products = WORK[tokens], two_sizes(model, name, way, tokens)
    if products[0] not in traced:
        return float("inf")
    fewer, more = (mca_cycles(traced[product], "aarch64", model) for product in products)
    return (fewer + (more - fewer) * (MODELLED_ROWS / rows - 1)) / (MODELLED_ROWS * cols * tokens / 64)


def rows_of(built, name):
    rows, our_ways = [], range(1 + (name in INT_N_BITS))
    for cpu, program in built.items():
        models, ways = [model for model in CORES if CORES[model][0] == cpu], [*GGML_WAYS, *our_ways]
        wanted = (two_sizes(model, name, way, tokens) for model in models for way in ways for tokens in WORK)
        traced = traces(cpu, program, list(dict.fromkeys(chain(*wanted))))
        for model in models:
            costs = {way: [cost(model, name, traced, way, tokens) for tokens in WORK] for way in ways}
            theirs = min((costs[way] for way in GGML_WAYS), key=lambda both: request_cost(*both))
            for way in our_ways:
                speedups = [min(costs[x][phase] for x in GGML_WAYS) / costs[way][phase] for phase in (0, 1)]
                speedups.append(request_cost(*theirs) / request_cost(*costs[way]))
                rows.append([name, "INT_N" if way else name, model, *costs[way], *speedups])
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        formats = [KernelFormat.of(spec) for name in GGML_TYPES for spec in our_specs(name, *WORK[1])]
        devices = {cpu: Qemu(cpu) for cpu in dict(CORES.values())}
        built = {cpu: build(x, kernels_for(x.description.isa, formats), Path(scratch)) for cpu, x in devices.items()}
        rows = [row for own in pool.map(partial(rows_of, built), sys.argv[1:] or GGML_TYPES) for row in own]
    print("Modelled cycles for 64 weights and one token. A request's speedup under 1 leaves the type to ggml.")
    names = ["ggml's", "ours", "core", *PHASES, "speedup", "speedup", "request"]
    print(tabulate(rows, names, floatfmt=".2f"))
