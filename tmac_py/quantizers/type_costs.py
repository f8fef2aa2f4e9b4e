"""What each block type would cost in each layer, as KL divergence, from one backward pass.

An error e in a row of weights costs about the sum over tokens of g^2 (x . e)^2 / 2, with g as in fisher.py. A few
rows of each layer are rounded to each type, as they later will be, and stand for the rest.

An error in a row of a tied embedding counts twice: in that token's logit, and in the first block's input for it. Both
are as frequent as the token, so one Hessian holds the two.

llama.cpp also rounds a layer's input to 8 bits, with one step for 256 columns if its type has sub-blocks, and else for
32. That matters in the output layer, whose input has huge outliers in some models, and is counted there.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tmac_py.convert.matrices import stack_of
from tmac_py.formats.block_weight import BlockType
from tmac_py.nn.blas import matmul
from tmac_py.nn.blocks import Blocks, forward_hooks
from tmac_py.quantizers.asymmetric_calibration import TOKEN_POWER
from tmac_py.quantizers.backward import BlockGradients, backward_pass
from tmac_py.quantizers.fisher import projected_gradient
from tmac_py.quantizers.gptq import FactoredHessian, with_pooled_prior
from tmac_py.quantizers.gram import gram_of
from tmac_py.quantizers.grid import grouped
from tmac_py.quantizers.two_sided import QUICK_ROUNDS, groups_by_importance, round_two_sided

WINDOWS = 8
_ROWS = 16
_EXPERTS = 3

Costs = dict[str, dict[str, float]]
"""The KL divergence, by layer and block type."""


@dataclass(slots=True)
class _LayerStats:
    """A layer's inputs and squared output gradients, window by window."""

    inputs: list[Tensor] = field(default_factory=list)
    token_weights: list[Tensor] = field(default_factory=list)
    row_weights: list[Tensor] = field(default_factory=list)

    def add(self, x: Tensor, gradient: Tensor) -> None:
        squares = gradient.flatten(0, -2).square()
        self.inputs.append(x.flatten(0, -2))
        self.token_weights.append(squares.sum(1))
        self.row_weights.append(squares.sum(0))

    def hessian(self, step: int = 1, power: float = 1) -> Tensor:
        return gram_of(torch.cat(self.inputs[::step]) * torch.cat(self.token_weights[::step])[:, None] ** (power / 2))

    def half_hessian(self) -> Tensor:
        """From every other window. With so few tokens, rounding looks too good on those in its Hessian, and too poor
        on the rest, so the cost is measured on both."""
        return self.hessian(2, TOKEN_POWER)

    def energy(self) -> float:
        return sum(float(x.square().sum(1) @ own) for x, own in zip(self.inputs, self.token_weights, strict=True))


def _layer_costs(weight: Tensor, stats: _LayerStats, hessian: Tensor, kinds: Sequence[BlockType]) -> dict[str, float]:
    row_weights, sizes = torch.stack(stats.row_weights).sum(0), weight.square().mean(1)
    if not kinds or not (totals := (row_weights * sizes).cpu().cumsum(0))[-1] > 0:
        return {kind.name: 0 for kind in kinds}
    rows = torch.searchsorted(totals, (torch.arange(_ROWS) + 0.5) / _ROWS * totals[-1])
    # One order serves every size of group: which columns share a scale hardly changes the error.
    groups = groups_by_importance(hessian, 32)
    order = (32 * groups[:, None] + torch.arange(32, device=groups.device)).flatten()
    factored, sample = FactoredHessian(hessian[order][:, order], order.sort().values), weight[rows][:, order]
    rounded = (round_two_sided(sample, factored, [], kind, QUICK_ROUNDS).dequantize() for kind in kinds)
    errors = torch.stack([torch.from_numpy(x).to(sample.device) - sample for x in rounded]) / sizes[rows, None].sqrt()
    sample_costs = (
        torch.cat(stats.token_weights)
        @ matmul(torch.cat(stats.inputs), errors[..., order.argsort()].flatten(0, 1).T) ** 2
    )
    costs = sample_costs.view(len(kinds), -1).mean(1) * float(totals[-1]) / row_weights.sum() / 2
    return dict(zip((kind.name for kind in kinds), costs.tolist(), strict=True))


def _expert_costs(weights: dict[str, Tensor], stats: dict[str, _LayerStats], kinds: Sequence[BlockType]) -> Costs:
    """A few experts are rounded. The others' costs are taken as proportional to the energy of their weighted inputs."""
    counts = [sum(map(len, stats[name].inputs[::2])) for name in weights]
    hessians = dict(zip(weights, with_pooled_prior([stats[x].half_hessian() for x in weights], counts), strict=True))
    energies = {name: stats[name].energy() * float(weight.square().mean()) for name, weight in weights.items()}
    ranked = sorted(weights, key=lambda name: -energies[name])
    tried = ranked[: -(-len(ranked) // 2) : max(1, len(ranked) // 2 // _EXPERTS)][:_EXPERTS]
    found = [_layer_costs(weights[name], stats[name], hessians[name], kinds) for name in tried]
    total = sum(energies[name] for name in tried) or 1
    return {x: {kind: sum(own[kind] for own in found) / total * energies[x] for kind in found[0]} for x in weights}


def _block_costs(blocks: Blocks, at: BlockGradients, kinds: Mapping[str, Sequence[BlockType]]) -> Costs:
    stats = defaultdict[str, _LayerStats](_LayerStats)
    stacks, costs = defaultdict[str, dict[str, Tensor]](dict), Costs()
    for at_layers in at.windows:
        for name in (name for name in at_layers if kinds.get(name)):
            stats[name].add(*at_layers[name])
    for name, linear in (item for item in blocks.linears(at.index, at.block).items() if item[0] in stats):
        if stack := stack_of(name):
            stacks[stack][name] = linear.weight
        else:
            costs[name] = _layer_costs(linear.weight, stats[name], stats[name].half_hessian(), kinds[name])
    for weights in stacks.values():
        costs |= _expert_costs(weights, stats, kinds[next(iter(weights))])
    return costs


def _activation_rounding_cost(x: Tensor, gradient: Tensor, cols: int) -> float:
    """The cost of rounding `x` to 8 bits, with one step for each `cols` columns. `gradient` is at `x`."""
    steps = grouped(x, cols).abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    errors = (grouped(x, cols) / steps).round() * steps - grouped(x, cols)
    return float((errors.flatten(1) * gradient).square().sum()) / 2


def _at_embedding(blocks: Blocks, windows: Tensor, gradients: Sequence[Tensor]) -> _LayerStats:
    """The gradient at a token's row takes the place of an input. Some models multiply the row first."""
    pair, width = torch.stack([windows[0], windows[0].roll(1)]), blocks.width
    rows, given = blocks.embedding[pair].diff(dim=0), blocks.embed(pair)[..., :width].diff(dim=0)
    multiplier = (given.norm() / rows.norm()).nan_to_num(1)
    tokens, places = torch.unique(windows.flatten(), return_inverse=True)
    sums = rows.new_zeros((len(tokens), width))
    sums.index_add_(0, places.to(sums.device), torch.cat(list(gradients))[..., :width].flatten(0, 1))
    weights = torch.ones_like(sums[:, 0]) * multiplier**2
    counts = windows.flatten().bincount(minlength=len(blocks.embedding)).to(sums.device)
    return _LayerStats([sums], [weights], [counts * (weights * sums.square().sum(1)).sum() / counts.sum()])


@torch.no_grad()
def measure_costs(
    blocks: Blocks, windows: Tensor, kinds: Mapping[str, Sequence[BlockType]], seed: int
) -> tuple[Costs, Tensor]:
    """The cost per token of each layer's `kinds`, and the Hessian for rounding the embedding."""
    head, costs, input_gradients = _LayerStats(), Costs(), list[Tensor]()

    def record(_: str, x: Tensor, logits: Tensor) -> None:
        hooked: Any = logits, x
        hooked[0].register_hook(lambda gradient: head.add(x.detach(), gradient))
        hooked[1].register_hook(lambda gradient: input_gradients.append(gradient.flatten(0, -2)))

    def output_gradient(number: int, hidden: Tensor) -> Tensor:
        with forward_hooks({"": blocks.head}, record):
            return projected_gradient(blocks, seed, torch.arange(len(windows)), number, hidden)

    for at in backward_pass(blocks, windows, output_gradient):
        costs |= _block_costs(blocks, at, kinds)
    stats = _at_embedding(blocks, windows, at.gradients)
    if blocks.is_tied:
        stats = _LayerStats(stats.inputs + head.inputs, stats.token_weights + head.token_weights, head.row_weights)
    elif own := kinds.get(blocks.head_name):
        costs[blocks.head_name] = _layer_costs(blocks.head.get_parameter("weight"), head, head.half_hessian(), own)
    hessian = stats.hessian()
    costs[blocks.embedding_name] = _layer_costs(blocks.embedding, stats, hessian, kinds.get(blocks.embedding_name, ()))
    output_layer = blocks.embedding_name if blocks.is_tied else blocks.head_name
    step_cols = {kind.name: kind.block_cols if kind.sub_block else 32 for kind in kinds.get(output_layer, ())}
    inputs, gradients = torch.cat(head.inputs), torch.cat(input_gradients)
    of_steps = {cols: _activation_rounding_cost(inputs, gradients, cols) for cols in set(step_cols.values())}
    for name, cols in step_cols.items():
        costs[output_layer][name] += of_steps[cols]
    return {name: {kind: x / windows.numel() for kind, x in own.items()} for name, own in costs.items()}, hessian
