"""Models prompts on ARM: each microkernel, tmac without panels, and ggml. It gives the defaults for panels on ARM.

python benchmarks/panel_model.py [--every-microkernel] TYPE...

As in stock_types.py, qemu records the instructions and llvm-mca counts their cycles. A product's cost is a sum of terms
in its rows, its tokens and both. So four small ones give the cost of 2048 rows and any number of tokens.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from stock_types import CORES, GGML_WAYS, MODELLED_ROWS, build, traces
from tabulate import tabulate

from tmac_py.codegen.cycle_model import mca_cycles
from tmac_py.codegen.defaults import default_schedule
from tmac_py.codegen.family import BATCH_TOKENS
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.codegen.panels.microkernel_choice import default_microkernels, own_microkernels
from tmac_py.devices.local import Qemu
from tmac_py.formats.ggml_types import TYPE_IDS
from tmac_py.values.block_types import GGML_TYPES, GRID_TYPES
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.panels import PANEL_ROWS

SOURCES = GGML_TYPES | GRID_TYPES
COLS, TOKENS = 512, 256


def microkernels_of(isa, core, wants_all):
    defaults = default_microkernels(isa)
    usual = next((kernel for designs, kernel in defaults.items() if core[:6] in designs), defaults[()])
    return [usual, *(x for x in own_microkernels(isa) if wants_all and x != usual and not x.needs)]


def ways_of(isa, core, source, wants_all):
    """The rows and tokens of each one's smallest product."""
    ways = dict.fromkeys(GGML_WAYS, (8, 16))
    if source.name in GGML_TYPES:
        ways[str(default_schedule(isa, KernelFormat.of_source(source), "prefill", core))] = (16, 8)
    return ways | {x.name: (PANEL_ROWS, x.tokens) for x in microkernels_of(isa, core, wants_all)}


def four_products(source, way, rows, tokens):
    sizes = product((rows, 2 * rows), (tokens, 2 * tokens))
    return [(way, TYPE_IDS[source.name], source.number, source.bits, r, COLS, t) for r, t in sizes]


def cost_by_tokens(model, traced, products):
    """Cycles for 64 weights and one token, for each number of tokens up to TOKENS."""
    tokens = np.arange(1, TOKENS + 1)
    if products[0] not in traced:
        return tokens * np.inf
    terms = np.array([[1, rows, count, rows * count] for *_, rows, _, count in products])
    cycles = [mca_cycles(traced[x], "aarch64", model) for x in products]
    fixed, of_row, of_token, of_both = np.linalg.solve(terms, cycles)
    total = fixed + of_row * MODELLED_ROWS + (of_token + of_both * MODELLED_ROWS) * tokens
    return total / (MODELLED_ROWS * COLS * tokens / 64)


def rows_of(built, wants_all, name, model):
    (cpu, core), source = CORES[model], SOURCES[name]
    isa = Qemu(cpu).description.isa
    ways = {way: four_products(source, way, *size) for way, size in ways_of(isa, core, source, wants_all).items()}
    traced = traces(cpu, built[cpu], [x for products in ways.values() for x in products])
    costs = {way: cost_by_tokens(model, traced, products) for way, products in ways.items()}
    ggml = np.minimum(*(costs.pop(way) for way in GGML_WAYS))
    panels = {x.name: costs.pop(x.name) for x in microkernels_of(isa, core, wants_all)}
    without = next((np.maximum(own, own[BATCH_TOKENS - 1]) for own in costs.values()), ggml)
    return [
        [name, model, kernel, ggml[-1], without[-1], own[-1], ggml[-1] / own[-1], 1 + np.count_nonzero(own >= without)]
        for kernel, own in panels.items()
    ]


def program(cpu, names, folder):
    isa = Qemu(cpu).description.isa
    kernels = kernels_for(isa, (KernelFormat.of_source(SOURCES[name]) for name in names))
    return build(Qemu(cpu), kernels.with_microkernels(own_microkernels(isa)), folder)


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if not word.startswith("--")]
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        built = {cpu: program(cpu, names, Path(scratch)) for cpu in dict(CORES.values())}
        work = partial(rows_of, built, "--every-microkernel" in sys.argv)
        rows = [row for own in pool.map(work, *zip(*product(names, CORES), strict=True)) for row in own]
    print(f"Modelled cycles for 64 weights and one token, in a batch of {TOKENS}")
    headers = ["type", "core", "microkernel", "ggml", "no panels", "panels", "speedup", "panels win from"]
    print(tabulate(rows, headers, floatfmt=".2f"))
