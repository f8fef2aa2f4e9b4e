"""Each method's maths, against the plainest way to write it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.quantizing import normal
from tests.support.weights import pack_rows
from tmac_py import TmacError
from tmac_py.checkpoints import bit_packing
from tmac_py.quantizers.block_training import RoundedWeight
from tmac_py.quantizers.gptq import FactoredHessian, gptq
from tmac_py.quantizers.grid import grouped, round_to_span, searched_grid
from tmac_py.quantizers.scale_training import ScaledProduct
from tmac_py.quantizers.widths import Width, layer_widths


def error_of(quantized, weight):
    return torch.from_numpy(quantized.dequantize()) - weight


@given(bits=st.integers(1, 4), rows=st.integers(1, 5), runs=st.integers(1, 4))
def test_words_are_packed_as_one_bit_stream(bits, rows, runs):
    values = np.random.default_rng(runs).integers(0, 2**bits, (rows, 32 * runs), np.uint8)
    assert np.array_equal(bit_packing.pack_rows(values, bits), pack_rows(values, bits))


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_rtn_is_within_half_a_step_also_for_odd_groups(bits):
    weight = normal(8, 64)
    weight[0], weight[1], weight[2], weight[3] = 0, 3, weight[2].abs() + 1, weight[3] * 1e-9
    quantized = round_to_span(weight, Width(bits, 32))
    errors = np.abs(quantized.dequantize() - weight.numpy()).reshape(8, 2, 32).max(-1)
    assert (errors <= 0.51 * quantized.scales.astype("f4")).all() and not quantized.dequantize()[0].any()
    assert (quantized.zero_points % 1 == 0).all() and (quantized.codes[4:].max(1) == 2**bits - 1).all()


def test_one_bit_keeps_signs_and_mean_magnitudes():
    weight = normal(4, 32)
    expected = weight.sign() * weight.abs().mean(1, keepdim=True)
    np.testing.assert_allclose(round_to_span(weight, Width(1, 32)).dequantize(), expected, rtol=1e-3)


@pytest.mark.parametrize("bits", [1, 2, 3, 4])
def test_gptq_is_the_optimal_brain_surgeon_column_by_column(bits):
    weight, x = normal(16, 160), normal(600, 160, seed=1) @ normal(160, 160, seed=2) * normal(160, seed=3).exp()
    hessian = x.T @ x
    grid = searched_grid(grouped(weight, 32), Width(bits, 32), grouped(hessian.diagonal(), 32))
    left, codes = weight.double(), torch.zeros(16, 160)
    inverse = torch.linalg.inv(hessian.double() + 0.01 * hessian.diagonal().mean() * torch.eye(160))
    for col in hessian.diagonal().argsort(descending=True):
        scale, zero = grid.scales[:, col // 32, 0], grid.zero_points[:, col // 32, 0]
        codes[:, col] = (left[:, col] / scale + zero).round().clamp(0, 2**bits - 1)
        left = left - torch.outer(left[:, col] - scale * (codes[:, col] - zero), inverse[col] / inverse[col, col])
        inverse = inverse - torch.outer(inverse[:, col], inverse[col] / inverse[col, col])
    found = gptq(weight, FactoredHessian(hessian), Width(bits, 32))
    assert (found.codes == codes.numpy()).mean() > 0.99  # float32 may tip a near tie
    errors = [(x @ error_of(w, weight).T).norm() for w in (found, round_to_span(weight, Width(bits, 32)))]
    assert errors[0] < 0.9 * errors[1]


@pytest.mark.parametrize("x", [torch.zeros(4, 32), normal(2, 32)], ids=["no signal", "too few tokens"])
def test_gptq_survives_a_singular_hessian(x):
    weight = normal(8, 32)
    assert error_of(gptq(weight, FactoredHessian(x.T @ x), Width(4, 32)), weight).norm() < 0.15 * weight.norm()


def assert_same_gradients(found, expected, leaves):
    torch.testing.assert_close(found, expected)
    upstream = normal(*found.shape, seed=9)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, upstream) for y in (found, expected)))


def test_block_trainings_gradients_are_the_straight_through_estimate():
    def through(value):
        return value + (value.round() - value).detach()

    leaves = [x.requires_grad_() for x in (2 * normal(4, 2, 32), normal(4, 2, 1).exp(), normal(4, 2, 1).tanh() + 1.5)]
    levels, scales, zero = leaves[0], leaves[1], through(leaves[2])
    codes = through(levels) + zero
    clamped = torch.where((codes.round() >= 0) & (codes.round() <= 3), codes, codes.detach().clamp(0, 3))
    assert_same_gradients(RoundedWeight.apply(*leaves, 2), (scales * (clamped - zero)).flatten(1), leaves)


def test_scale_trainings_gradients():
    codes, zero = (normal(4, 2, 32) > 0).to(torch.uint8) * 3, torch.ones(4, 2, 1, requires_grad=True)
    x, scales, _ = leaves = [normal(1, 5, 64).requires_grad_(), normal(4, 2, 1).requires_grad_(), zero]
    assert_same_gradients(
        ScaledProduct.apply(x, codes, zero, scales), x @ (scales * (codes - zero)).flatten(1).T, leaves
    )


SHAPES = {f"model.layers.{n}.mlp.{kind}_proj": (64, 128) for n in (1, 12) for kind in ("up", "down")}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"down_proj": 4}, [2, 4, 2, 4]),
        ({"layers.1": "3"}, [3, 3, 2, 2]),
        ({"layers.1*.up_*": " 1:32 "}, [1, 2, 1, 2]),
        ({"*": 3, "model.layers.12.mlp.up_proj": "Float"}, [3, 3, None, 3]),
    ],
)
def test_overrides(overrides, expected):
    widths = layer_widths(SHAPES, 2, 64, overrides)
    assert [widths[name].bits if name in widths else None for name in SHAPES] == expected


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"down": 4}, "matches no layer"),
        ({"*": 5}, "from 1 to 4"),
        ({"*": "4:48"}, "multiple of 32"),
        ({"*": "4:96"}, "do not split"),
        ({"*": "four"}, "is not a width"),
        ({"*": "float"}, "every layer float"),
    ],
)
def test_bad_overrides(overrides, cause):
    with pytest.raises(TmacError, match=cause):
        layer_widths(SHAPES, 2, 64, overrides)
