"""Rounding onto the grids of ggml's block types, and choosing among them."""

import gguf
import numpy as np
import pytest
import torch

from tests.quantizers.test_distill import correlated, cost
from tests.support.quantizing import normal
from tmac_py import TmacError
from tmac_py.convert.stock_types import as_stock_type
from tmac_py.formats.block_weight import BLOCK_TYPES
from tmac_py.quantizers import file_types
from tmac_py.quantizers.gptq import with_pooled_prior
from tmac_py.quantizers.recipe import FILE_TYPES
from tmac_py.quantizers.scale_training import _BlockLinear
from tmac_py.quantizers.two_sided import factor_by_groups, round_two_sided

KNOWN_TO_GGUF = [name for name in FILE_TYPES if name not in ("Q1_0", "Q2_0")]  # llama.cpp reads those, in test_gguf.py


def rounded(weight, hessian, name, fisher_blocks=()):
    kind = BLOCK_TYPES[name]
    return round_two_sided(weight, factor_by_groups(hessian, kind.group_size), fisher_blocks, kind)


def uneven_weight():
    return 0.05 * normal(32, 512) * (0.3 * normal(32, 16, seed=5)).exp().repeat_interleave(32, 1)


@pytest.mark.parametrize("name", KNOWN_TO_GGUF)
def test_the_gguf_package_reads_the_bytes_as_the_same_weights(name):
    found = rounded(uneven_weight(), correlated(512, 1), name, [correlated(32, 3)])
    theirs = gguf.dequantize(found.encode(), gguf.GGMLQuantizationType[name])
    np.testing.assert_allclose(theirs, found.dequantize(), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["Q2_K", "Q3_K", "Q4_0", "Q4_K", "Q5_0", "Q6_K", "Q8_0"])
def test_it_has_less_error_than_ggmls_rounding_even_with_nothing_to_pass_on(name):
    weight, kind = uneven_weight(), gguf.GGMLQuantizationType[name]
    theirs = torch.from_numpy(gguf.dequantize(as_stock_type(weight.numpy(), kind, ""), kind)) - weight
    assert cost(rounded(weight, torch.eye(512), name), weight, torch.eye(512)) < theirs.square().sum()
    hessian = correlated(512, 1)
    assert cost(rounded(weight, hessian, name), weight, hessian) < 0.1 * (theirs @ hessian * theirs).sum()


@pytest.mark.parametrize("name", FILE_TYPES)
def test_odd_groups_and_dead_inputs(name):
    weight, nothing = normal(16, 256), torch.zeros(256, 256)
    weight[0], weight[1], weight[2], weight[3, :32] = 0, 3, weight[2] * 1e-9, 0
    found = rounded(weight, nothing, name)
    errors = np.abs(found.dequantize() - weight.numpy())
    assert errors[[0, 2]].max() < 1e-6 and errors.mean() < 1.5 / 2**found.kind.bits
    assert name != "Q8_0" or found.codes.min() > 0


@pytest.mark.parametrize("name", FILE_TYPES)
def test_training_starts_from_the_same_weights_and_stores_what_it_has_learnt(name):
    layer, x = _BlockLinear(found := rounded(uneven_weight(), torch.eye(512), name)), torch.eye(512)
    np.testing.assert_allclose(layer(x).detach().T, found.dequantize(), atol=1e-6)
    with torch.no_grad():
        for parameter, _ in layer.rates(1, 1):
            parameter += 0.1 * normal(*parameter.shape)
        scales, minimums = layer.qparams()
        stored = type(found)(found.kind, found.codes, scales, found.scale_multiples, minimums, found.minimum_multiples)
        assert np.linalg.norm(layer(x).T.numpy() - stored.dequantize()) < 3e-3 * np.linalg.norm(stored.dequantize())


@pytest.mark.parametrize("tokens", [0, 3])
def test_an_expert_that_the_text_hardly_reaches_is_rounded_for_the_others_inputs(tokens):
    weight, mixing = normal(32, 256), normal(256, 256, seed=1) / torch.arange(1, 257)[:, None] ** 0.5
    own, others, later = (normal(n, 256, seed=2 + n) @ mixing for n in (tokens, 2000, 2001))
    hessian, _ = with_pooled_prior([own.T @ own, others.T @ others], [tokens, 2000])
    pooled, alone = (cost(rounded(weight, x, "Q3_K"), weight, later.T @ later) for x in (hessian, own.T @ own))
    assert pooled < 0.5 * alone


@pytest.mark.parametrize(
    ("text", "size"),
    [("600MiB", 600 << 20), (" 1.5 gib", 3 << 29), ("600MB", 600_000_000), ("600M", 600 << 20), (87, 87 << 20)],
)
def test_sizes(text, size):
    assert file_types.size_in_bytes(text) == size


@pytest.mark.parametrize("text", ["", "-1", "nan", "1,5GiB", "600 bits", float("inf")])
def test_what_is_no_size(text):
    with pytest.raises(TmacError, match="is not a size"):
        file_types.size_in_bytes(text)


def test_bits_go_where_they_help_most_and_recent_types_only_where_nothing_else_fits():
    groups = [file_types.TensorGroup((name,), (name,), 256, 256 * 256, False) for name in "ab"]
    costs = {
        name: {kind: sensitivity * 4.0 ** -BLOCK_TYPES[kind].stored_bits for kind in FILE_TYPES}
        for name, sensitivity in (("a", 1), ("b", 256))
    }

    def chosen(bits):
        size = int(bits * 2 * 256 * 256 / 8)
        options = file_types.best_within(file_types.options_within(groups, size, 0, {}), costs, size)
        return [options[group][0].name for group in groups]

    assert [chosen(bits) for bits in (1.7, 2.625, 4.6, 20)] == [
        ["Q1_0", "Q2_0"],
        ["Q2_K", "Q2_K"],
        ["Q2_K", "Q6_K"],
        ["Q8_0", "Q8_0"],
    ]
