"""Each type's product by 256 tokens on this machine, as a share of the core's int8 peak: with panels, and without.

python benchmarks/panels.py [--isa NAME] [--tokens N]... [TYPE...]

Unpacking the weights, which stream from memory, and rounding the activations are included. With several numbers of
tokens it shows from which panels win, for `panel_tokens` in tuning/default-schedules.toml.
"""

import statistics
from argparse import ArgumentParser
from itertools import product

from tabulate import tabulate

from tmac_py.bench.peer_builds import bench_program
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.codegen.panels.microkernel_choice import default_microkernels
from tmac_py.devices.local import Host
from tmac_py.timing.harness import PLANNED, Effort, Workload, candidate_name, run_rounds
from tmac_py.values.block_types import GGML_TYPES, GRID_TYPES
from tmac_py.values.isa import ISAS
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.panels import NO_PANELS

SOURCES = GGML_TYPES | GRID_TYPES
ROWS, COLS, ROUNDS = 8192, 2048, 21


def row_of(host, program, microkernel, name, tokens):
    ways = [PLANNED, microkernel.name, *[NO_PANELS] * (name in GGML_TYPES)]
    peak, *ours = texts = [candidate_name(way, host.description.cpu.cpus[-1:]) for way in ("peak:", *ways)]
    work = Workload(spec=SOURCES[name].spec(ROWS, COLS), tokens=tokens, cold_bytes=128 << 20, sample_seconds=0.002)
    trials = run_rounds(host, program, work, texts, Effort(ROUNDS, ROUNDS, checked_cols=512)).trials
    pairs = (zip(trials[peak].nanoseconds, trials[text].nanoseconds, strict=True) for text in ours)
    shares = [100 * statistics.median(least / taken for least, taken in own) for own in pairs]
    return [name, tokens, ROWS * COLS * tokens / trials[peak].median, *shares]


if __name__ == "__main__":
    host, parser = Host(), ArgumentParser()
    parser.add_argument("--isa", choices=ISAS, default=host.description.isa.name)
    parser.add_argument("--tokens", type=int, action="append")
    parser.add_argument("types", nargs="*", default=list(SOURCES))
    given = parser.parse_args()
    isa = ISAS[given.isa]
    usual, formats = default_microkernels(isa)[()], (KernelFormat.of_source(SOURCES[name]) for name in given.types)
    (program,) = host.push([bench_program(host, kernels_for(isa, formats).with_microkernels([usual]))])
    rows = [row_of(host, program, usual, *work) for work in product(given.types, given.tokens or [256])]
    print(tabulate(rows, ["type", "tokens", "peak, GMAC/s", "default, %", "panels, %", "without, %"], floatfmt=".0f"))
