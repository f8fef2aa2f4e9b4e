import numpy as np

from tests.support.weights import random_weight
from tmac_py import matmul


def test_a_call_of_matmul_on_a_prepared_weight(benchmark, record):
    """The product is so small that all of the time is overhead."""
    rng = np.random.default_rng(0)
    weight, x = random_weight(rng, 32, 128, 2, 128), rng.standard_normal(128, np.float32)
    matmul(x, weight)
    benchmark(matmul, x, weight)
    record({"µs a call": round(benchmark.stats["median"] * 1e6, 1)})
