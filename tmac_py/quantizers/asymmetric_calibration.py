"""Rounds a block's layers in turn, each aimed at the float model's output from the quantized model's input.

As in GPTAQ (Li et al., 2025) and Qronos (Zhang et al., 2025), a least-squares fit first moves the weights to make up
for the error that has come before. A layer that adds to the residual stream makes up for that stream's error too.
Experts are not aimed, as the two models send them different tokens.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from tmac_py.convert.matrices import stack_of
from tmac_py.nn.blas import product
from tmac_py.nn.blocks import batches, forward_pre_hooks, watching
from tmac_py.nn.experts import Stack
from tmac_py.quantizers.gptq import check_all_ran, with_pooled_prior
from tmac_py.quantizers.gram import Gram
from tmac_py.quantizers.importance import Importance
from tmac_py.quantizers.layers import Block, Weight
from tmac_py.quantizers.paused_forward import Arguments, PausedForward
from tmac_py.quantizers.processes import Processes
from tmac_py.quantizers.two_sided import curvature_by_groups, round_two_sided

_SHARE_OF_FIT = 0.5  # the whole fit follows the calibration text too closely
TOKEN_POWER = 0.6  # the same holds for a token's whole weight

Inputs = Mapping[nn.Module, list[Tensor]]
"""For each batch of windows."""


@dataclass(frozen=True, slots=True)
class Stage:
    """Layers that read the same input, or the same layer of every expert."""

    names: list[str]
    reader: nn.Module
    """The first of them, or their stack."""
    stream: nn.Module | None
    """The module whose input is the residual stream that the layer's output is added to, if it is."""

    @property
    def watched(self) -> list[nn.Module]:
        return [self.reader, *filter(None, [self.stream])]


@contextmanager
def _recording(modules: list[nn.Module]) -> Iterator[Inputs]:
    """Of each module's first argument."""
    inputs = defaultdict[nn.Module, list[Tensor]](list)

    def record(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs[module] += arguments[:1]

    with forward_pre_hooks(modules, record):
        yield inputs


def stages_of(block: Block, window: Tensor) -> list[Stage]:
    """In the order in which they run. They are found by running the block, so no architecture need be known."""
    calls: dict[str, tuple[Tensor, Tensor]] = {}
    with (
        _recording(list(block.module.children())) as inputs,
        watching(block.linears, lambda name, x, y: calls.update({name: (x, y.clone())})),
    ):
        output = block.call(window)
    check_all_ran(block.linears, calls)
    streams = {module: own[0] for module, own in inputs.items() if own}

    def stream_for(y: Tensor) -> nn.Module | None:
        sums = {module: x + y for module, x in streams.items() if x.shape == y.shape}
        later = [x for x in (*streams.values(), output) if x.shape == y.shape]
        return next((module for module, total in sums.items() if any(map(total.equal, later))), None)

    def stage_of(names: list[str]) -> Stage:
        first = block.layers[names[0]]
        if stack_of(names[0]):
            return Stage(names, block.module.get_submodule(first.path.rpartition(".")[0]), None)
        return Stage(names, first.linear, None if names[1:] else stream_for(calls[names[0]][1]))

    by_input = defaultdict[object, list[str]](list)
    for name, (x, _) in calls.items():
        by_input[stack_of(name) or (id(x), block.layers[name].rotator is None)].append(name)
    return list(map(stage_of, by_input.values()))


def float_pass(block: Block, stages: list[Stage], hidden: Tensor) -> tuple[Inputs, Tensor]:
    """What the stages read in the float model, and the block's output."""
    with _recording([x for stage in stages if not isinstance(stage.reader, Stack) for x in stage.watched]) as inputs:
        return inputs, torch.cat([block.call(part) for part in batches(hidden)])


@dataclass(frozen=True, slots=True)
class BlockRounding:
    block: Block
    exact: Inputs
    """From `float_pass`. Without any, no layer is aimed."""
    importance_of: Callable[[str], Importance]
    rounds: int
    processes: Processes

    def _statistics(self, stage: Stage, seen: Iterator[Arguments], weights: Tensor) -> tuple[Tensor, Tensor]:
        """Weighted sums over tokens, of x x^T and of (an error) x^T. The error is x's; or for a layer that adds to the
        residual stream, that of the sum."""
        weight = self.block.layers[stage.names[0]].linear.weight
        rows, cols = weight.shape
        gram, drift = Gram(cols, weight.device), weight.new_zeros((rows if stage.stream else cols, cols))
        for number, (arguments, own) in enumerate(zip(seen, batches(weights), strict=True)):
            gram.add(x := arguments[stage.reader][0].flatten(0, -2) * (roots := own.sqrt().reshape(-1, 1)))
            if self.exact:
                error, *of_stream = (self.exact[module][number] - arguments[module][0] for module in stage.watched)
                if of_stream:
                    error = product(error, weight.T) + of_stream[0]
                drift += product((error.flatten(0, -2) * roots).T, x)
        return self.processes.summed(gram.matrix()), self.processes.summed(drift)

    def _round_layers(self, stage: Stage, seen: Iterator[Arguments]) -> Iterator[Weight]:
        layers, importance = [self.block.layers[x] for x in stage.names], list(map(self.importance_of, stage.names))
        hessian, drift = self._statistics(
            stage, seen, torch.stack([x.tokens for x in importance]).sum(0) ** TOKEN_POWER
        )
        hessian = layers[0].rotated_square(hessian)
        curvatures = {size: curvature_by_groups(hessian, size) for size in {x.width.group_size for x in layers}}
        for layer, own in zip(layers, importance, strict=True):
            aim, curvature = layer.weight, curvatures[layer.width.group_size]
            if self.exact:
                missed = drift if stage.stream else product(layer.linear.weight, drift)
                aim = aim + _SHARE_OF_FIT * curvature.divided(layer.rotated(missed))
            yield self.processes.from_first(
                partial(round_two_sided, aim, curvature, own.bands, layer.width, self.rounds)
            )

    def _round_experts(self, stage: Stage, seen: Iterator[Arguments]) -> Iterator[Weight]:
        layers = [self.block.layers[name] for name in stage.names]
        grams = [Gram(layer.linear.in_features, layer.linear.weight.device) for layer in layers]
        tokens = torch.zeros(len(layers), dtype=torch.long, device=layers[0].linear.weight.device)
        for arguments in seen:
            x, counts = arguments[stage.reader]
            tokens += tokens.new_tensor(counts)
            for gram, own in zip(grams, torch.split(x, counts), strict=True):
                gram.add(own)
        hessians = [self.processes.summed(grams.pop(0).matrix()) for _ in layers]
        for layer, hessian in zip(
            layers, with_pooled_prior(hessians, self.processes.summed(tokens).tolist()), strict=True
        ):
            curvature = curvature_by_groups(layer.rotated_square(hessian), layer.width.group_size)
            yield self.processes.from_first(
                partial(round_two_sided, layer.weight, curvature, [], layer.width, self.rounds)
            )

    def run(self, stages: list[Stage], hidden: Tensor) -> tuple[dict[str, Weight], Tensor]:
        """The rounded layers, and what the block then makes of `hidden`, which is the quantized model's."""
        results, passes = dict[str, Weight](), PausedForward(self.block, hidden)
        with forward_pre_hooks((module for stage in stages for module in stage.watched), passes.hook):
            for stage in stages:
                round_stage = self._round_experts if isinstance(stage.reader, Stack) else self._round_layers
                results |= zip(stage.names, round_stage(stage, passes.up_to(stage.reader)), strict=True)
                for name in stage.names:
                    self.block.layers[name].assign(results[name])
            return results, passes.outputs()
