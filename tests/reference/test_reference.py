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


@given(
    bits=st.integers(1, 4),
    table_bits=st.integers(2, 16),
    block_cols=st.sampled_from([None, 4, 16, 128, 256]),
    fast=st.booleans(),
    tokens=st.sampled_from([1, 3, 130]),
)
def test_both_versions_agree_on_any_tables(bits, table_bits, block_cols, fast, tokens):
    rng = np.random.default_rng(table_bits)
    weight, x = random_weight(rng, 8, 256, bits, 64), rng.standard_cauchy((tokens, 256))
    tables = reference.Tables(bits=table_bits, block_cols=block_cols, fast_aggregation=fast)
    assert (
        reference.nmse(reference.fast_table_matmul(x, weight, tables), reference.table_matmul(x, weight, tables))
        < 1e-20
    )


def test_each_choice_of_tables_costs_what_it_should():
    rng = np.random.default_rng(0)
    weight, x = random_weight(rng, 64, 1024, 2, 128), rng.standard_normal((16, 1024))

    def errors(x=x, **choices):
        return reference.table_matmul(x, weight, reference.Tables(**choices)) - reference.dequantized_matmul(x, weight)

    assert errors().std() / errors(bits=12).std() == pytest.approx(2047 / 127, rel=0.15)
    averaged = errors(fast_aggregation=True)
    assert averaged.std() / errors().std() == pytest.approx(5, rel=0.2)
    assert abs(averaged.mean()) < 0.2 * averaged.std()  # its bias is taken off
    spiked = np.where(np.arange(1024) == 5, 300, x)
    short, usual, long = (errors(spiked, block_cols=x, round_outliers=True).std() for x in (16, 64, 1024))
    assert short < usual / 1.5 < long / 4
    assert errors(spiked).std() == pytest.approx(errors().std(), rel=0.05)


@pytest.mark.parametrize(
    "choices", [{"bits": 1}, {"bits": 17}, {"block_cols": 6}, {"block_cols": 96, "fast_aggregation": True}]
)
def test_impossible_tables_are_refused(choices):
    with pytest.raises(TmacError):
        reference.table_matmul(
            np.ones(192), random_weight(np.random.default_rng(0), 8, 192, 2, 96), reference.Tables(**choices)
        )
