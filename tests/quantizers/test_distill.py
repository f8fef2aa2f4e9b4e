"""Distillation's maths against the plainest way to write it, and what it gains on a small model."""

import numpy as np
import pytest
import torch

from tests.support.quantizing import digest_of, interrupt, kl_of, normal, run
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.tokens import text_windows
from tmac_py.quantizers import asymmetric_calibration, fisher, optimizer, scale_training
from tmac_py.quantizers.calibration import Text, with_own_text
from tmac_py.quantizers.gptq import FactoredHessian, gptq
from tmac_py.quantizers.layers import Block, BlockLayer
from tmac_py.quantizers.processes import Processes
from tmac_py.quantizers.recipe import Recipe
from tmac_py.quantizers.two_sided import factor_by_groups, round_two_sided
from tmac_py.quantizers.widths import Width
from tmac_py.quantizers.workspace import Workspace
from tmac_py.research import Training

UNTRAINED = Training(end_to_end_steps=0)


def correlated(size, seed):
    x = normal(4 * size, size, seed=seed) @ (normal(size, size, seed=seed + 1) / torch.arange(1, size + 1)[:, None])
    return x.T @ x


def first_block(blocks, width):
    module = blocks.load(0)
    layers = {x: BlockLayer(module.get_submodule(x), x, width, None) for x in blocks.paths(0, module).values()}
    return Block(0, module, blocks.bound(0, module), layers)


def cost(found, weight, hessian, output_fisher=None):
    error = torch.from_numpy(found.dequantize()) - weight
    return float((error @ hessian * (error if output_fisher is None else output_fisher @ error)).sum())


@pytest.mark.parametrize("grid", ["whole", "fractional", "symmetric", "ternary"])
def test_the_search_rounds_as_the_optimal_brain_surgeon_on_a_better_grid(grid):
    weight, hessian, width = normal(32, 96), correlated(96, 1), Width(2, 32, grid)
    found = round_two_sided(weight, factored := factor_by_groups(hessian, 32), [], width)
    left, codes = weight.double(), torch.zeros(32, 96)
    inverse = torch.linalg.inv(hessian.double() + 0.01 * hessian.diagonal().mean() * torch.eye(96))
    for col in factored.order:
        scale, zero = (torch.tensor(x[:, col // 32].astype("f8")) for x in (found.scales, found.zero_points))
        codes[:, col] = (left[:, col] / scale + zero).round().clamp(grid == "ternary", 3)
        stored = scale * (torch.tensor(found.codes[:, col]) - zero)
        left = left - torch.outer(left[:, col] - stored, inverse[col] / inverse[col, col])
        inverse = inverse - torch.outer(inverse[:, col], inverse[col] / inverse[col, col])
    assert (found.codes == codes.numpy()).mean() > 0.99  # the scales and zero points are rounded to float16 afterwards
    assert cost(found, weight, hessian) < 0.85 * cost(gptq(weight, FactoredHessian(hessian), width), weight, hessian)
    assert (found.zero_points % 1 == 0).all() == (grid != "fractional")
    assert (found.zero_points == 2).all() == (grid in ("symmetric", "ternary"))


def test_later_rows_make_up_for_earlier_ones():
    weight, hessian, half = normal(192, 64), correlated(64, 1), correlated(96, 3)
    arguments, width = (weight, factor_by_groups(hessian, 32)), Width(3, 32, "fractional")
    alone, together = (round_two_sided(*arguments, blocks, width) for blocks in ([], [half, half]))
    whole = torch.block_diag(half, half)
    assert cost(together, weight, hessian, whole) < 0.7 * cost(alone, weight, hessian, whole)


@pytest.mark.parametrize("bits", [1, 4, 8])
@pytest.mark.parametrize("grid", ["whole", "fractional", "symmetric"])
def test_odd_groups_and_dead_inputs(bits, grid):
    weight, nothing = normal(16, 64), torch.zeros(64, 64)
    weight[0], weight[1], weight[2] = 0, 3, weight[2] * 1e-9
    found = round_two_sided(weight, factor_by_groups(nothing, 32), [nothing[:16, :16]], Width(bits, 32, grid))
    errors = np.abs(found.dequantize() - weight.numpy())
    assert errors[[0, 2]].max() < 1e-6 and errors.mean() < 1.5 / 2**bits


def test_the_fisher_information_is_the_hessian_of_the_kl_divergence(trained, tmp_path):
    """In the last block, so that no token's error reaches another."""
    blocks, name = Blocks(checkpoint := Checkpoint(trained), 64), "model.layers.2.mlp.down_proj"
    windows, change = text_windows(checkpoint, trained / "text.txt", 64, 32), 0.003 * normal(64)
    with torch.no_grad(), (work := Workspace(tmp_path / "out")).locked({}):
        fisher.measure_fisher(blocks, windows, [name], 0, work)
        found = fisher.fisher_of(name, work, "cpu")
        hidden = blocks.last_hidden(windows, "").flatten(0, 1)
        exact, moved = (blocks.logits(x).double().log_softmax(-1) for x in (hidden, hidden + change))
    kl = float((exact.exp() * (exact - moved)).sum())
    assert float(change @ found.diagonal_blocks[0] @ change / 2) == pytest.approx(kl, rel=0.15)
    assert float(found.token_weights.sum()) == pytest.approx(float(found.diagonal_blocks[0].trace()), rel=1e-4)


@torch.no_grad()
def test_windows_that_do_not_fit_in_memory_are_measured_in_parts(trained, tmp_path, monkeypatch):
    blocks, name, found = Blocks(Checkpoint(trained), 8), "model.layers.0.mlp.up_proj", []
    for memory in (1 << 30, 100_000):  # all five windows at once, and two
        monkeypatch.setattr(fisher, "physical_memory", lambda memory=memory: memory)
        with (work := Workspace(tmp_path / str(memory))).locked({}):
            fisher.measure_fisher(blocks, torch.arange(40).view(5, 8), [name], 0, work)
            found.append(work.load(f"{name}.importance"))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-6)


@torch.no_grad()
def test_subsets_and_residual_streams_are_found_by_running_the_block(trained):
    module = (block := first_block(blocks := Blocks(Checkpoint(trained), 8), Width(2, 32))).module
    subsets = asymmetric_calibration.sequential_subsets(block, blocks.embed(torch.arange(8)[None]))
    assert [([name.split(".")[1][0] for name in subset.names], subset.residual_module) for subset in subsets] == [
        (["q", "k", "v"], None),
        (["o"], module.input_layernorm),
        (["g", "u"], None),
        (["d"], module.post_attention_layernorm),
    ]


def test_the_models_own_text_is_spread_among_the_given_windows(trained, tmp_path):
    given, checkpoint = torch.arange(1000, 1007)[:, None].expand(7, 8), Checkpoint(trained)
    recipe = Recipe(method="distill", windows=4, context=8, seed=0, training=Training(), own_text=0.25)
    with (work := Workspace(tmp_path / "out")).locked({}):
        found = with_own_text(Text(given, given[:0], ""), checkpoint, recipe, work, torch.device("cpu")).windows
    assert found[:, 0].tolist() == [1000, 1001, 1002, 1, 1003, 1004, 1005, 1, 1006]


def test_the_recipe_is_far_ahead_of_gptq(trained, tmp_path):
    """About 20 times. A sum's last bit can tip a code, and all later ones with it, which moves a KL by a third."""
    ours, gptq = run(trained, tmp_path / "ours", method="distill", own_text=0), run(trained, tmp_path / "gptq")
    assert 5 * kl_of(trained, ours) < kl_of(trained, gptq)


def test_training_gains_on_the_same_codes(trained, tmp_path):
    """At 1 bit, where there is far more to gain than the noise of the steps."""
    options = {"method": "distill", "own_text": 0, "bits": 1}
    folders = run(trained, tmp_path / "whole", **options), run(trained, tmp_path / "raw", training=UNTRAINED, **options)
    assert kl_of(trained, folders[0]) < 0.9 * kl_of(trained, folders[1])
    after, before = (Checkpoint(folder)["model.layers.0.mlp.up_proj"] for folder in folders)
    assert np.array_equal(before.codes, after.codes) and not np.array_equal(before.scales, after.scales)


@torch.no_grad()
def test_asymmetric_calibration_makes_up_for_the_error_in_the_input(trained, monkeypatch):
    """At 8 bits, so that rounding adds next to nothing to the error that is planted."""
    blocks = Blocks(checkpoint := Checkpoint(trained), 64)
    hidden = blocks.embed(text_windows(checkpoint, trained / "text.txt", 64, 16))
    noisy, alike = hidden + hidden @ normal(64, 64) / 40, fisher.OutputFisher(torch.ones(hidden.shape[:2]), [])

    def error():
        subsets = asymmetric_calibration.sequential_subsets(block := first_block(blocks, Width(8, 32)), hidden[:1])
        inputs, exact = asymmetric_calibration.float_pass(block, subsets, hidden)
        _, output = asymmetric_calibration.BlockRounding(block, inputs, lambda _: alike, 2, Processes()).run(
            subsets, noisy
        )
        assert output.equal(block.call(noisy))  # every pass waited for the rounded layers
        return float((output - exact).square().mean())

    corrected = error()
    monkeypatch.setattr(asymmetric_calibration, "_SHARE_OF_FIT", 0)
    assert corrected < 0.5 * error()


@pytest.mark.parametrize(
    ("owner", "name", "after"),
    [(Workspace, "save", 5), (Workspace, "save_weight", 10), (optimizer.Optimizer, "update", 3)],
    ids=["measuring", "rounding", "training"],
)
def test_a_resumed_run_writes_the_same_bytes(trained, tmp_path, monkeypatch, owner, name, after):
    options = {"method": "distill", "rotate": True, "windows": 4, "training": Training(end_to_end_steps=5)}
    unbroken = run(trained, tmp_path / "unbroken", **options)
    monkeypatch.setattr(scale_training, "SAVE_SECONDS", 0)
    interrupt(monkeypatch, owner, name, after)
    with pytest.raises(KeyboardInterrupt):
        run(trained, tmp_path / "out", **options)
    assert digest_of(run(trained, tmp_path / "out", **options)) == digest_of(unbroken)
