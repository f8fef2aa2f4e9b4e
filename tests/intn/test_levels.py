"""A weight with levels in Python: its definition, its INT_N tensor, and the products that take it."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.weights import stored_weights, weight_with_levels
from tmac_py import QuantizedWeight, TmacError, matmul, reference
from tmac_py.bindings.c_api import Matrix
from tmac_py.bindings.matmul import padded_int_n
from tmac_py.compiler.host import host_isa
from tmac_py.formats.model_file import open_model
from tmac_py.intn.tensor import dequantize, unpack_weight
from tmac_py.values.tuning import UNTUNED
from tmac_py.values.weights import rows_of


def test_the_definition():
    codes, scales = [[0, 1, 2, 3], [3, 3, 0, 1]], [[1, 10], [2, 2]]
    shared = QuantizedWeight(codes, scales, None, 2, levels=[5, -1, 0, 2])
    assert shared.dequantize().tolist() == [[5, -1, 0, 20], [4, 4, 10, -2]]
    own = QuantizedWeight(codes, scales, [[1, 0], [0, 2]], 2, levels=[[5, -1, 0, 2], [1, 2, 4, 8]], g_idx=[1, 0, 0, 1])
    expected = [[50, -2, -1, 20], [12, 16, 2, 0]]
    assert own.dequantize().tolist() == pickle.loads(pickle.dumps(own)).dequantize().tolist() == expected
    assert rows_of(own, [1]).dequantize().tolist() == expected[1:]
    assert not own.levels.flags.writeable and "levels (2, 4)" in repr(own)


@pytest.mark.parametrize(
    ("bits", "levels", "cause"),
    [
        (4, np.ones(15), r"shape \(16,\)"),
        (4, np.ones((8, 16)), "Only at 2 bits"),
        (2, np.ones((7, 4)), r"or \(8, 4\)"),
        (2, [0, 1, 2, np.nan], "levels are not finite"),
        (8, np.ones(256), "8-bit codes cannot"),
    ],
)
def test_bad_levels(bits, levels, cause):
    with pytest.raises(TmacError, match=cause):
        QuantizedWeight(np.zeros((8, 32), int), np.ones((8, 1)), None, bits, levels=levels)


def odd_weights():
    rng = np.random.default_rng(0)
    rows, wide = (weight_with_levels(rng, 37, 128, bits, 32, True, by_row=bits == 2) for bits in (2, 4))
    return {
        "scattered": replace(rows, g_idx=rng.permutation(128) // 32),
        "one group of 50": weight_with_levels(rng, 37, 50, 2, 50, zeros=True, by_row=True),
        "a row of equal levels": replace(rows, levels=np.where(np.arange(37)[:, None] % 5, rows.levels, 1.5)),
        "far outside float16": replace(wide, scales=wide.scales * 1e-20, levels=wide.levels * 1e9),
        "far from 0": replace(wide, zero_points=wide.zero_points + 300, levels=wide.levels + 300),
    }


@pytest.mark.parametrize("name", odd_weights())
def test_odd_weights_keep_their_values_in_a_tensor_and_in_products(name):
    weight = odd_weights()[name]
    (layout, packed), x = padded_int_n(weight), np.random.default_rng(1).standard_normal((7, weight.shape[1]))
    for found in (dequantize(packed, layout), unpack_weight(packed, layout).dequantize()):
        assert reference.nmse(found[:37], weight.dequantize()) < 1e-6
    expected = reference.dequantized_matmul(x, weight)
    assert reference.nmse(reference.fast_dequantized_matmul(x, weight), expected) < 1e-9
    assert reference.nmse(matmul(x, weight), expected) <= 2e-4


def test_the_references_tables_refuse_levels():
    for product in (reference.table_matmul, reference.fast_table_matmul):
        with pytest.raises(TmacError, match="this weight has levels"):
            product(np.ones(64), stored_weights()["q"])


def test_the_runtime_refuses_a_level_that_is_no_number():
    layout, packed = padded_int_n(stored_weights()["q"])
    packed[-6:-4] = 255
    with pytest.raises(TmacError, match="infinite or NaN"):
        Matrix(host_isa(), layout, packed, UNTUNED)


def test_a_file_of_version_3():
    model = open_model(Path(__file__).with_name("version-3.gguf"))
    assert [info.type_id for info in model.container.tensors] == [1037, 1039, 1037]
    for info, weight in zip(model.container.tensors, stored_weights().values(), strict=True):
        layout, packed = model.layouts[info.name], np.array(model.read(info))
        np.testing.assert_array_equal(dequantize(packed, layout), weight.dequantize())
        columns = Matrix(host_isa(), layout, packed, UNTUNED).multiply(np.eye(64, dtype=np.float32), 1)
        assert reference.nmse(columns.T, weight.dequantize()) < 1e-6  # a lone activation is multiplied unrounded
