import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import shared_files
from tests.support.weights import random_weight
from tmac_py import QuantizedWeight, TmacError, intn, reference


def test_a_product_worked_by_hand():
    weight = QuantizedWeight([[0, 1, 2, 3] * 8], [[0.5]], [[1]], bits=2)
    x = np.tile([1.0, 2, 4, 120], 8)  # the largest table entry is 127, so the tables are exact
    assert weight.dequantize()[0, :4].tolist() == [-0.5, 0, 0.5, 1]
    for product in (reference.dequantized_matmul, reference.table_matmul, reference.fast_table_matmul):
        assert product(x, weight).tolist() == [8 * (-0.5 + 2 + 120)]


@given(st.integers(1, 4), st.sampled_from([32, 64, 128, 384]), st.booleans(), st.integers(0, 99))
def test_the_four_versions_agree(bits, group_size, zeros, seed):
    rng = np.random.default_rng(seed)
    weight, x = random_weight(rng, 50, 384, bits, group_size, zeros), rng.standard_normal((3, 384))
    exact, by_tables = reference.dequantized_matmul(x, weight), reference.table_matmul(x, weight)
    assert 1e-7 < reference.nmse(by_tables, exact) < 1e-4
    assert reference.nmse(reference.fast_dequantized_matmul(x, weight), exact) < 1e-20
    assert reference.nmse(reference.fast_table_matmul(x, weight), by_tables) < 1e-20


@pytest.mark.parametrize("path", shared_files("golden/kernel/*.npz"))
def test_agrees_with_t_macs_kernels_within_their_float16(path):
    g = np.load(path)
    bits, bm, cols, block = int(g["bits"]), int(g["bm"]), len(g["x"]), int(g["act_group_size"])
    sizes = {"rows": bm // bits, "cols": cols, "bits": bits, "bm": bm, "kfactor": int(g["kfactor"])}
    codes, scales, zeros = intn.unpack(
        g["packed"], group_size=int(g["group_size"]), zeros="zeros" in path.stem, **sizes
    )
    if zeros is None:
        weight = QuantizedWeight(codes, np.full((len(codes), 1), scales[0]), None, bits)
    else:
        weight = QuantizedWeight(codes, scales, zeros / scales + 2 ** (bits - 1), bits)
    assert np.abs(reference.build_tables(g["x"], block)[0].reshape(-1, 16).astype(int) - g["qlut"]).max() <= 1
    assert reference.nmse(g["y"], reference.table_matmul(g["x"], weight)) < 0.01**2


def test_nan_never_passes_for_a_small_error():
    assert not reference.nmse([np.nan], [1.0]) <= 1
    assert reference.nmse([0.0], [0.0]) == 0 and reference.nmse([1.0], [0.0]) == np.inf
    with pytest.raises(TmacError, match="Cannot compare shapes"):
        reference.nmse(np.ones((2, 1)), np.ones(2))
