"""Times one 4-bit shape beside torch's int4 CPU kernel. Both are called from Python, on this machine."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from tmac_py import reference
from tmac_py.base.errors import InputError, ToolError
from tmac_py.bench.baselines import TORCH
from tmac_py.bench.results import Row, Samples, make_row
from tmac_py.bench.settings import BenchSettings
from tmac_py.bindings.c_api import Matrix
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.values.layout import LayerShape
from tmac_py.values.weights import Array, QuantizedWeight

_MAX_COPIES = 256
_REST_SECONDS = 0.05  # lets the other side's threads stop spinning


def check_torch_applies(settings: BenchSettings, layers: Sequence[LayerShape]) -> None:
    fits = all(x.bits == 4 and x.spec.group_size in (32, 64, 128, 256) and x.spec.rows % 16 == 0 for x in layers)
    if settings.device.name != "host" or not fits:
        raise InputError(
            f"{TORCH} runs only on the host, for 4-bit weights in groups of 32 to 256 and rows in multiples of 16",
            "Choose another --baseline, or a model such as llama-2-7b-4bit",
        )


def _torch_sweep(weight: QuantizedWeight, x: Array, copies: int, threads: int) -> Callable[[], Array]:
    import torch

    torch.set_num_threads(threads)
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.from_numpy(weight.codes.astype(np.int32)), 1)
    floats = np.stack([weight.scales.T, ((8 - weight.zero_points) * weight.scales).T], axis=-1)
    # bfloat16 is the only type for which torch has a vectorised kernel.
    pairs, inputs = torch.from_numpy(floats).bfloat16().contiguous(), torch.from_numpy(x).bfloat16()
    matrices = [(packed.clone(), pairs.clone()) for _ in range(copies)]

    def sweep() -> Array:
        for codes, qparams in matrices:
            y = torch.ops.aten._weight_int4pack_mm_for_cpu(inputs, codes, weight.group_size, qparams)
        return np.asarray(y.float())

    return sweep


def time_beside_torch(settings: BenchSettings, layer: LayerShape, tokens: int) -> Row:
    spec = layer.spec
    rng, groups, threads = np.random.default_rng(0), (spec.rows, spec.groups), len(settings.cpus)
    codes, zero_points = rng.integers(0, 16, (spec.rows, spec.cols), np.uint8), rng.integers(8 - spec.zeros, 9, groups)
    weight = QuantizedWeight(codes, rng.uniform(0.01, 0.03, groups), zero_points, 4)
    inputs = rng.standard_normal((2, tokens, spec.cols), np.float32)  # two that alternate, so that no tables are reused
    nbytes = spec.code_bytes + 2 * spec.float_count
    copies = min(_MAX_COPIES, settings.cold_bytes(tokens) // nbytes // 2 * 2 + 2)
    isa, packed = settings.device.description.isa, padded_int_n(weight)
    # Each copy is repacked into memory of its own, so that no product finds its weights in cache.
    matrices = [Matrix(isa, *packed, settings.tuning) for _ in range(copies)]
    sweeps: dict[str, Callable[[], Array]] = {
        "tmac": lambda: [matrix.multiply(inputs[i % 2], threads) for i, matrix in enumerate(matrices)][-1],
        TORCH: _torch_sweep(weight, inputs[1], copies, threads),
    }
    expected = reference.fast_dequantized_matmul(inputs[1, :1], weight)
    for name, sweep in sweeps.items():
        if not reference.nmse(sweep()[:1], expected) <= 1e-3:
            raise ToolError(f"The product of {name} is wrong on this CPU", "Choose another --baseline")
    samples = {"tmac": Samples(nbytes), TORCH: Samples(spec.code_bytes + 4 * spec.rows * spec.groups)}
    for _ in range(settings.round_count(15 if tokens == 1 else 3)):
        for name, sweep in sweeps.items():
            time.sleep(_REST_SECONDS)
            start = time.perf_counter_ns()
            sweep()
            samples[name].nanoseconds.append((time.perf_counter_ns() - start) / copies)
    return make_row([layer], tokens, threads, TORCH, samples["tmac"], samples[TORCH], None, False)
