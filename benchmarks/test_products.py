"""Llama-2-7B's three shapes, table build included, beside ggml. Contenders take turns within each round."""

import os
import statistics
import time

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from benchmarks import peer
from tmac_py import QuantizedWeight, reference
from tmac_py.codegen.isa import ISAS
from tmac_py.codegen.schedule import KernelFormat, default_kernels
from tmac_py.devices.local import Host
from tmac_py.native.library import Matrix
from tmac_py.native.matmul import padded_int_n
from tmac_py.presets import preset_specs

HOST = Host().description
STREAMED_BYTES = max(512 << 20, 8 * HOST.cache_bytes)
SHAPES = [(spec.rows, spec.cols) for spec in preset_specs("llama-2-7b-2bit")]
RUNNABLE = [name for name, isa in ISAS.items() if isa.needs <= HOST.cpu.features]
PEER_TYPES = {2: GGMLQuantizationType.Q2_K, 4: GGMLQuantizationType.Q4_0}


def compare(benchmark, shape, isa_name, bits, tokens, threads, rounds):
    rng, (rows, cols), isa = np.random.default_rng(0), shape, ISAS[isa_name]
    groups = (rows, cols // 128)
    scales = rng.uniform(0.01, 0.03, groups).astype(np.float16)
    zero_points = 2 ** (bits - 1) - rng.integers(0, 2, groups)
    weight = QuantizedWeight(rng.integers(0, 2**bits, shape, np.uint8), scales, zero_points, bits)
    x = rng.standard_normal((tokens, cols), np.float32)

    layout, int_n = padded_int_n(weight)
    matrix_bytes = layout.spec.code_bytes + 2 * layout.spec.float_count + 4 * rows
    copies = STREAMED_BYTES // matrix_bytes + 1 if tokens == 1 else 2
    kernels = frozenset(default_kernels(isa, KernelFormat.of(layout.spec)))
    ours = [Matrix(isa, kernels, layout, int_n) for _ in range(copies)]
    peers = [
        peer.Peer(PEER_TYPES[bits], weight.dequantize(), copies, x, threads, repacked) for repacked in (False, True)
    ]
    words = np.ones(copies * matrix_bytes // 8, np.uint64)
    sweeps = {"tmac": lambda: [matrix.multiply(x, threads) for matrix in ours][-1], "read": lambda: peer.read(words)}
    sweeps |= {name: found.sweep for name, found in zip(("plain", "repacked"), peers, strict=True) if found}

    expected = reference.fast_dequantized_matmul(x[:1], weight)
    for name in sweeps.keys() - {"read"}:  # the peer requantizes, so it is only roughly the same product
        assert reference.nmse(sweeps[name]()[:1], expected) <= (2e-4 if name == "tmac" else 0.1), name

    times = {name: [] for name in sweeps}

    def one_round():
        for name, sweep in sweeps.items():
            start = time.perf_counter()
            sweep()
            times[name].append((time.perf_counter() - start) / copies)

    benchmark.pedantic(one_round, rounds=rounds)
    for found in filter(None, peers):
        found.close()

    def ratios(name):
        return [theirs / mine for theirs, mine in zip(times[name], times["tmac"], strict=True)]

    best = min(times.keys() - {"tmac", "read"}, key=lambda name: statistics.median(times[name]))
    low, middle, high = statistics.quantiles(ratios(best), n=4)
    row = {"isa": isa_name, "bits": bits, "shape": f"{rows} x {cols}", "tokens": tokens, "threads": threads}
    row |= {f"{name} us": round(statistics.median(times[name]) * 1e6) for name in times if name != "read"}
    row |= {"speedup": round(middle, 2), "quartiles": f"{low:.2f}-{high:.2f}"}
    if tokens == threads == 1:
        row["of read speed"] = round(statistics.median(ratios("read")), 2)
    return row


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("isa", RUNNABLE)
def test_decode_2_bits(benchmark, record, shape, isa):
    record(compare(benchmark, shape, isa, bits=2, tokens=1, threads=1, rounds=31))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_decode_2_bits_on_all_cores(benchmark, record, shape):
    record(compare(benchmark, shape, RUNNABLE[0], bits=2, tokens=1, threads=len(os.sched_getaffinity(0)), rounds=31))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_decode_4_bits(benchmark, record, shape):
    record(compare(benchmark, shape, RUNNABLE[0], bits=4, tokens=1, threads=1, rounds=31))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("bits", [2, 4])
def test_prefill(benchmark, record, shape, bits):
    record(compare(benchmark, shape, RUNNABLE[0], bits=bits, tokens=256, threads=1, rounds=7))
