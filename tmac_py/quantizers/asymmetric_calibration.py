"""Sequential GPTQ within a block, with the asymmetric calibration of GPTAQ (Li et al., 2025) and Qronos (Zhang et
al., 2025): from the quantized model's input, each layer should give the float model's output.

Before a layer is rounded, a least-squares fit moves its weights to cancel the error in its input. A layer that adds to
the residual stream also cancels that stream's error. Experts get no fit, as the two models route different tokens.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from tmac_py.convert.matrices import stack_of
from tmac_py.nn.blas import matmul
from tmac_py.nn.blocks import batches, forward_hooks, forward_pre_hooks
from tmac_py.nn.experts import Stack
from tmac_py.quantizers.fisher import OutputFisher
from tmac_py.quantizers.gptq import check_all_ran, with_pooled_prior
from tmac_py.quantizers.gram import Gram
from tmac_py.quantizers.layers import Block, Weight
from tmac_py.quantizers.paused_forward import Arguments, PausedForward
from tmac_py.quantizers.processes import Processes
from tmac_py.quantizers.two_sided import factor_by_groups, round_two_sided

_SHARE_OF_FIT = 0.5  # GPTAQ's alpha; the full correction overfits the calibration text
TOKEN_POWER = 0.6  # of a token's Fisher weight, which at full strength overfits too

Inputs = Mapping[nn.Module, list[Tensor]]
"""Each module's input, for each batch of windows."""


@dataclass(frozen=True, slots=True)
class Subset:
    """Layers that are rounded together: those that read the same input, or the same layer of every expert."""

    names: list[str]
    input_module: nn.Module
    """The first of those layers, or the experts' stack."""
    residual_module: nn.Module | None
    """If the layer's output is added to the residual stream, the module whose input is that stream."""

    @property
    def hooked_modules(self) -> list[nn.Module]:
        return [self.input_module, *filter(None, [self.residual_module])]


@contextmanager
def _recording(modules: list[nn.Module]) -> Iterator[Inputs]:
    """Records each module's first argument."""
    inputs = defaultdict[nn.Module, list[Tensor]](list)

    def record(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs[module] += arguments[:1]

    with forward_pre_hooks(modules, record):
        yield inputs


def sequential_subsets(block: Block, window: Tensor) -> list[Subset]:
    """In the order in which they run. They are found by running the block, so no architecture need be known."""
    calls: dict[str, tuple[Tensor, Tensor]] = {}
    with (
        _recording(list(block.module.children())) as inputs,
        forward_hooks(block.linears, lambda name, x, y: calls.update({name: (x, y.clone())})),
    ):
        output = block.call(window)
    check_all_ran(block.linears, calls)
    streams = {module: own[0] for module, own in inputs.items() if own}

    def residual_module_of(y: Tensor) -> nn.Module | None:
        sums = {module: x + y for module, x in streams.items() if x.shape == y.shape}
        later = [x for x in (*streams.values(), output) if x.shape == y.shape]
        return next((module for module, total in sums.items() if any(map(total.equal, later))), None)

    def subset_of(names: list[str]) -> Subset:
        first = block.layers[names[0]]
        if stack_of(names[0]):
            return Subset(names, block.module.get_submodule(first.path.rpartition(".")[0]), None)
        return Subset(names, first.linear, None if names[1:] else residual_module_of(calls[names[0]][1]))

    by_input = defaultdict[object, list[str]](list)
    for name, (x, _) in calls.items():
        by_input[stack_of(name) or (id(x), block.layers[name].rotator is None)].append(name)
    return list(map(subset_of, by_input.values()))


def float_pass(block: Block, subsets: list[Subset], hidden: Tensor) -> tuple[Inputs, Tensor]:
    """The subsets' inputs in the float model, and the block's output."""
    dense = [subset for subset in subsets if not isinstance(subset.input_module, Stack)]
    with _recording([module for subset in dense for module in subset.hooked_modules]) as inputs:
        return inputs, torch.cat([block.call(part) for part in batches(hidden)])


@dataclass(frozen=True, slots=True)
class BlockRounding:
    block: Block
    float_inputs: Inputs
    """From `float_pass`. If it is empty, this is plain sequential GPTQ."""
    fisher_of: Callable[[str], OutputFisher]
    rounds: int
    processes: Processes

    def _statistics(self, subset: Subset, seen: Iterator[Arguments], weights: Tensor) -> tuple[Tensor, Tensor]:
        """The Hessian, sum(x x^T), and the cross term, sum(error x^T), with the tokens weighted. The error is the
        input's; or for a layer that adds to the residual stream, that of the stream after the addition."""
        weight = self.block.layers[subset.names[0]].linear.weight
        rows, cols = weight.shape
        gram, cross_term = Gram(cols, weight.device), weight.new_zeros((rows if subset.residual_module else cols, cols))
        for number, (arguments, own) in enumerate(zip(seen, batches(weights), strict=True)):
            gram.add(x := arguments[subset.input_module][0].flatten(0, -2) * (roots := own.sqrt().reshape(-1, 1)))
            if self.float_inputs:
                error, *of_stream = (
                    self.float_inputs[module][number] - arguments[module][0] for module in subset.hooked_modules
                )
                if of_stream:
                    error = matmul(error, weight.T) + of_stream[0]
                cross_term += matmul((error.flatten(0, -2) * roots).T, x)
        return self.processes.all_reduce(gram.matrix()), self.processes.all_reduce(cross_term)

    def _round_layers(self, subset: Subset, seen: Iterator[Arguments]) -> Iterator[Weight]:
        layers, fishers = [self.block.layers[x] for x in subset.names], list(map(self.fisher_of, subset.names))
        token_weights = torch.stack([x.token_weights for x in fishers]).sum(0) ** TOKEN_POWER
        hessian, cross_term = self._statistics(subset, seen, token_weights)
        hessian = layers[0].rotated_hessian(hessian)
        by_group_size = {size: factor_by_groups(hessian, size) for size in {x.width.group_size for x in layers}}
        for layer, own in zip(layers, fishers, strict=True):
            corrected, factored = layer.weight, by_group_size[layer.width.group_size]
            if self.float_inputs:
                output_error = cross_term if subset.residual_module else matmul(layer.linear.weight, cross_term)
                corrected = corrected + _SHARE_OF_FIT * factored.solve(layer.rotated(output_error))
            yield self.processes.from_rank_zero(
                partial(round_two_sided, corrected, factored, own.diagonal_blocks, layer.width, self.rounds)
            )

    def _round_experts(self, subset: Subset, seen: Iterator[Arguments]) -> Iterator[Weight]:
        layers = [self.block.layers[name] for name in subset.names]
        grams = [Gram(layer.linear.in_features, layer.linear.weight.device) for layer in layers]
        tokens = torch.zeros(len(layers), dtype=torch.long, device=layers[0].linear.weight.device)
        for arguments in seen:
            x, counts = arguments[subset.input_module]
            tokens += tokens.new_tensor(counts)
            for gram, own in zip(grams, torch.split(x, counts), strict=True):
                gram.add(own)
        hessians = [self.processes.all_reduce(grams.pop(0).matrix()) for _ in layers]
        shrunk = with_pooled_prior(hessians, self.processes.all_reduce(tokens).tolist())
        for layer, hessian in zip(layers, shrunk, strict=True):
            factored = factor_by_groups(layer.rotated_hessian(hessian), layer.width.group_size)
            yield self.processes.from_rank_zero(
                partial(round_two_sided, layer.weight, factored, [], layer.width, self.rounds)
            )

    def run(self, subsets: list[Subset], hidden: Tensor) -> tuple[dict[str, Weight], Tensor]:
        """The rounded layers, and the quantized block's output for `hidden`, which comes from the quantized model."""
        results, passes = dict[str, Weight](), PausedForward(self.block, hidden)
        with forward_pre_hooks((module for subset in subsets for module in subset.hooked_modules), passes.hook):
            for subset in subsets:
                round_subset = self._round_experts if isinstance(subset.input_module, Stack) else self._round_layers
                results |= zip(subset.names, round_subset(subset, passes.up_to(subset.input_module)), strict=True)
                for name in subset.names:
                    self.block.layers[name].assign(results[name])
            return results, passes.outputs()
