import json
import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import tmac, tmac_error
from tmac_py import TmacError
from tmac_py.quantizers.knapsack import solve_knapsack
from tmac_py.research import Plan, evaluate, quantize, sensitivity


@pytest.fixture(scope="module")
def layers(trained):
    return sensitivity(trained, trained / "text.txt", method="rtn", windows=64, context=64)


def measured(trained, output, **options):
    folder = quantize(trained, output, method="rtn", **options).folder
    return evaluate(folder, trained / "text.txt", windows=64, context=64).quantization.kl_divergence


@given(seed=st.integers(0, 999), items=st.integers(1, 5), share=st.floats(0, 1.1))
def test_the_knapsack_is_optimal(seed, items, share):
    rng = np.random.default_rng(seed)
    sizes, costs = rng.integers(1, 30, (items, 3)), rng.random((items, 3))
    budget = int(sizes.min(1).sum() + share * np.ptp(sizes, 1).sum())
    feasible = [x for x in product(range(3), repeat=items) if sizes[range(items), x].sum() <= budget]
    assert tuple(solve_knapsack(sizes, costs, budget)) == min(feasible, key=lambda x: costs[range(items), x].sum())


def test_the_knapsack_keeps_within_a_budget_that_it_must_round():
    sizes = np.random.default_rng(0).integers(1, 10**7, (200, 1)) * np.arange(1, 5)
    budget = int(sizes[:, 2].sum())
    assert 0.995 * budget < sizes[range(200), solve_knapsack(sizes, 1 / sizes, budget)].sum() <= budget


@pytest.mark.slow
def test_estimates_track_quantizing_each_layer_alone(trained, layers, tmp_path):
    """They leave out how one layer's errors happen to add up or cancel, which in so small a model is a factor of 2."""
    names = list(layers.kl)[::2]
    found = np.log([measured(trained, tmp_path / name, bits=3, overrides={"*": "float", name: 3}) for name in names])
    estimated = np.log([layers.kl[name][3] for name in names])
    assert np.corrcoef(found, estimated)[0, 1] > 0.9 and abs(np.mean(estimated - found)) < np.log(1.4)


def test_a_mixed_plan_beats_uniform_bits(trained, layers, tmp_path):
    plan = layers.plan(average_bits=3)
    counts = {name: math.prod(shape) for name, shape in layers.shapes.items()}
    assert set(plan.bits.values()) == {2, 3, 4}
    assert sum(bits * counts[name] for name, bits in plan.bits.items()) <= 3 * sum(counts.values())
    assert measured(trained, tmp_path / "mixed", plan=plan) < measured(trained, tmp_path / "uniform", bits=3)
    assert [set(layers.plan(average_bits=x).bits.values()) for x in (1, 2, 4)] == [{1}, {2}, {4}]


def test_a_plan_for_a_size(trained, layers, tmp_path):
    size = quantize(trained, tmp_path / "out", method="rtn", plan=layers.plan(size_mib=0.11)).bytes
    assert 0.1 < size / 2**20 <= 0.11
    with pytest.raises(TmacError, match=r"Give at least 0\.1 MiB"):
        layers.plan(size_mib=0.01)


@pytest.mark.slow
def test_from_the_command_to_llama_cli(trained, tmp_path):
    text, plan = ["--text", trained / "text.txt", "--context", 64], tmp_path / "plan.json"
    assert "needs one target" in tmac_error("eval", trained, *text, "--plan", plan)
    said = json.loads(tmac("eval", trained, *text, "--plan", plan, "--average-bits", 2.5, "--json").stdout)
    assert all(row["kl_at_1"] > row["kl_at_2"] > row["kl_at_3"] > row["kl_at_4"] > 0 for row in said["layers"])
    assert Plan.load(plan).bits == said["plan"]["bits"]
    tmac("quantize", trained, "-o", tmp_path / "out", "--plan", plan, "--calibration", *text[1:])
    assert "PASSED" in tmac("validate", tmp_path / "out").stdout
