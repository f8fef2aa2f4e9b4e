import copy
import io
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import require
from tests.support.models import tiny_model
from tests.support.weights import random_weight, stored_weights
from tmac_py import Linear, QuantizedWeight, TmacError, matmul, reference
from tmac_py.bindings.c_api import Matrix
from tmac_py.nn import operator

STORED = Path(__file__).with_name("version-1.state.pt")


def layer(seed=0, rows=40, bits=2, bias=True, **options):
    weight = random_weight(np.random.default_rng(seed), rows, 128, bits, 64)
    return Linear(weight, torch.arange(rows) / 40 if bias else None, **options), weight


def inputs(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(128,), (0, 128), (3, 128), (2, 40, 128)])
@pytest.mark.parametrize("rows", [32, 37])
def test_it_is_the_dequantized_product(dtype, shape, rows):
    module, weight = layer(rows=rows)
    x = inputs(*shape).to(dtype)
    y = module(x)
    assert (y.dtype, y.shape) == (dtype, (*shape[:-1], rows)) and y.is_contiguous()
    assert reference.nmse(y.float(), x.float().numpy() @ weight.dequantize().T + module.bias.numpy()) <= 2e-4


def test_strided_inputs_and_scattered_groups():
    rng = np.random.default_rng(0)
    plain = random_weight(rng, 32, 128, 4, 32)
    weight = QuantizedWeight(plain.codes, plain.scales, plain.zero_points, 4, g_idx=rng.permutation(128) // 32)
    x = inputs(128, 3).T
    assert np.array_equal(Linear(weight)(x), matmul(x, weight))


def test_float32_is_not_copied_and_torchs_threads_are_used(monkeypatch):
    (module, _), x, calls, multiply = layer(rows=4096, bias=False), inputs(70, 128), [], Matrix.multiply_at
    monkeypatch.setattr(Matrix, "multiply_at", lambda self, *given: calls.append(given) or multiply(self, *given))
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(module(x))
            assert calls[-1][:4] == (x.data_ptr(), results[-1].data_ptr(), 70, threads) and calls[-1][4] is not None
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*results)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_loading_a_state_replaces_the_weights_and_leaves_copies_alone(mode):
    with mode():
        (first, _), (second, _), x = layer(0), layer(1), inputs(2, 128)
        twin, unpickled, before = copy.deepcopy(first), pickle.loads(pickle.dumps(first)), first(x)
        assert torch.equal(twin(x), before) and torch.equal(unpickled(x), before)
        torch.save(second.state_dict(), saved := io.BytesIO())
        twin.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
        assert torch.equal(twin(x), second(x)) and torch.equal(first(x), before) and not torch.equal(twin(x), before)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.data, lambda x: torch.from_numpy(x.numpy())])
def test_every_write_to_the_buffer_is_seen(mode, view):
    with mode():
        (first, _), x = layer(0), inputs(128)
        for other, _ in (layer(1), layer(2)):
            view(first.int_n).copy_(other.int_n)
            assert torch.equal(first(x), other(x))


@pytest.mark.slow
def test_using_a_layer_never_repacks_it(monkeypatch):
    require("g++")  # for torch.compile
    (module, _), x = layer(), inputs(2, 128).requires_grad_()
    compiled = torch.compile(module, fullgraph=True)
    compiled(x)
    monkeypatch.setattr(operator, "repack", None)
    for run in (module, compiled, module):
        run(x).sum().backward()
    assert torch.equal(compiled(x), module(x))


@pytest.mark.parametrize(("stored", "own"), [(60, 50), (50, 60)])
def test_a_state_of_other_rows_is_refused_and_changes_nothing(stored, own):
    (module, _), x = layer(rows=own, bias=False), inputs(128)
    before = module(x)
    with pytest.raises(TmacError, match=f"of a {stored} x 128 layer, and this one is {own} x 128"):
        module.load_state_dict(layer(1, rows=stored, bias=False)[0].state_dict())
    assert torch.equal(module(x), before)


def test_forward_mode_derivatives():
    (module, weight), x, tangent = layer(rows=37, table_bits=16), inputs(128), inputs(2, 128)[1]
    matrix = torch.from_numpy(weight.dequantize())
    y, derivative = torch.func.jvp(module, (x,), (tangent,))
    torch.testing.assert_close((y, derivative), (module(x), matrix @ tangent), atol=1e-3, rtol=0)
    hessian = torch.func.hessian(lambda x: module(x).square().sum())(x)
    torch.testing.assert_close(hessian, 2 * matrix.T @ matrix, atol=1e-3, rtol=0)


def test_transformers_does_not_save_a_layer_that_was_placed_by_hand(tmp_path):
    model = tiny_model(tmp_path / "checkpoint")
    model.model.layers[0].self_attn.q_proj = layer(rows=128, bias=False)[0]
    with pytest.raises(TmacError, match="loads with random weights"):
        model.save_pretrained(tmp_path / "saved")
    assert "model.layers.0.self_attn.q_proj.int_n" in model.state_dict() and not list(
        tmp_path.glob("saved/*.safetensors")
    )


@pytest.mark.parametrize("twin", [lambda x: x, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_no_copy_of_a_weight_can_be_written_to(twin):
    weight = twin(original := layer()[1])
    assert np.array_equal(weight.dequantize(), original.dequantize())
    for array in (weight.codes, weight.scales, weight.zero_points):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


def test_a_stored_state_of_version_1_loads_and_a_later_one_is_refused():
    (module, _), state = layer(5), torch.load(STORED, weights_only=True)
    module.load_state_dict(state)
    assert torch.equal(module(inputs(128)), layer(0)[0](inputs(128)))
    state["layout"][0] = 2
    with pytest.raises(TmacError, match="Upgrade tmac"):
        module.load_state_dict(state)


def test_casting_the_module_keeps_the_weight():
    (module, _), x = layer(bias=False), inputs(128)
    assert torch.equal(copy.deepcopy(module).to(torch.bfloat16).float()(x), module(x))


def test_gradients_reach_the_input():
    (module, weight), x, gradient = layer(rows=37), inputs(3, 128).requires_grad_(), inputs(3, 37)
    module(x).backward(gradient)
    np.testing.assert_allclose(x.grad, gradient.numpy() @ weight.dequantize(), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_torchs_own_checks_of_an_operator(dtype):
    module, _ = layer(rows=37)
    arguments = (inputs(3, 128).to(dtype).requires_grad_(), module.int_n, module.layout, 37, None)
    assert set(torch.library.opcheck(torch.ops.tmac.linear.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.slow
def test_it_compiles_to_one_graph_that_follows_new_weights():
    require("g++")
    (module, _), (other, _) = layer(0), layer(1)
    compiled = torch.compile(lambda x: module(x.tanh()).relu(), fullgraph=True, dynamic=True)
    for tokens in (2, 5):
        torch.testing.assert_close(
            compiled(inputs(tokens, 128)), module(inputs(tokens, 128).tanh()).relu(), atol=1e-2, rtol=0
        )
    module.load_state_dict(other.state_dict())
    torch.testing.assert_close(compiled(inputs(2, 128)), other(inputs(2, 128).tanh()).relu(), atol=1e-2, rtol=0)


def test_16_bit_tables():
    (module, weight), x = layer(bias=False, table_bits=16), inputs(5, 128)
    assert reference.nmse(module(x), reference.dequantized_matmul(x, weight)) < 1e-6
    assert np.array_equal(module(x), matmul(x, weight, table_bits=16))
    assert reference.nmse(matmul(x, weight), module(x)) > 1e-6


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: layer()[0](inputs(2, 64)), "takes 128 columns"),
        (lambda: layer()[0](inputs(128).double()), "float64"),
        (lambda: layer()[0](torch.tensor(1.0)), r"shape \(\)"),
        (lambda: layer(table_bits=12), "no tables of 12 bits"),
        (lambda: Linear(torch.zeros(32, 32)), "is a Tensor"),
        (lambda: Linear(layer()[1], torch.zeros(3)), "bias does not fit"),
    ],
)
def test_bad_input_is_named(act, cause):
    with pytest.raises(TmacError, match=cause):
        act()


def test_a_state_of_version_2_brings_its_levels():
    weights, x = stored_weights(), inputs(5, 64).requires_grad_()
    module = Linear(replace(weights["q"], levels=np.ones((32, 4))))
    module.load_state_dict(state := torch.load(STORED.with_name("version-2.state.pt")))
    (y := module(x)).sum().backward()
    matrix = weights["q"].dequantize()
    assert reference.nmse(y.detach(), x.detach().numpy() @ matrix.T) <= 2e-4
    np.testing.assert_allclose(x.grad[0], matrix.sum(axis=0), rtol=1e-4, atol=1e-5)
    assert (module.layout[0], Linear(weights["v"]).layout[0]) == (2, 1)
    with pytest.raises(TmacError, match="differ in their levels"):
        Linear(weights["v"]).load_state_dict(state)
