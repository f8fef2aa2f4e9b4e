"""Rounds a block's layers in turn, each aimed at the float model's output from the quantized model's input.

As in GPTAQ (Li et al., 2025) and Qronos (Zhang et al., 2025), a least-squares fit first moves the weights to make up
for the error that has come before. A layer that adds to the residual stream makes up for that stream's error too.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from tmac_py.nn.blocks import batches, watching
from tmac_py.quantizers.gptq import check_all_ran
from tmac_py.quantizers.gram import Gram
from tmac_py.quantizers.importance import Importance
from tmac_py.quantizers.layers import Block
from tmac_py.quantizers.processes import Processes
from tmac_py.quantizers.two_sided import curvature_by_groups, round_two_sided
from tmac_py.values.weights import QuantizedWeight

_SHARE_OF_FIT = 0.5  # the whole fit follows the calibration text too closely
_TOKEN_POWER = 0.6  # the same holds for a token's whole weight

Inputs = Mapping[nn.Module, list[Tensor]]
"""For each batch of windows."""


@dataclass(frozen=True, slots=True)
class Stage:
    """Layers that read the same input."""

    names: list[str]
    reader: nn.Module
    """The first of them."""
    stream: nn.Module | None
    """The module whose input is the residual stream that the layer's output is added to, if it is."""

    @property
    def watched(self) -> list[nn.Module]:
        return [self.reader, *filter(None, [self.stream])]


class _Reached(Exception):
    pass


@contextmanager
def _recording(modules: list[nn.Module], last: nn.Module | None = None) -> Iterator[Inputs]:
    """Of each module's first argument. A pass ends in `_Reached` as it comes to `last`."""
    inputs = defaultdict[nn.Module, list[Tensor]](list)

    def record(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs[module] += arguments[:1]
        if module is last:
            raise _Reached

    with ExitStack() as hooks:
        for module in dict.fromkeys(modules):
            hooks.enter_context(module.register_forward_pre_hook(record))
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

    by_input = defaultdict[tuple[int, bool], list[str]](list)
    for name, (x, _) in calls.items():
        by_input[id(x), block.layers[name].rotator is None].append(name)
    return [
        Stage(names, block.layers[names[0]].linear, None if names[1:] else stream_for(calls[names[0]][1]))
        for names in by_input.values()
    ]


def float_pass(block: Block, stages: list[Stage], hidden: Tensor) -> tuple[Inputs, Tensor]:
    """What the stages read in the float model, and the block's output."""
    with _recording([module for stage in stages for module in stage.watched]) as inputs:
        return inputs, torch.cat([block.call(part) for part in batches(hidden)])


def _statistics(
    block: Block, stage: Stage, hidden: Tensor, exact: Inputs, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Weighted sums over tokens, of x x^T, of (x's error) x^T, and of (the residual stream's error) x^T."""
    rows, cols = block.layers[stage.names[0]].linear.weight.shape
    gram, drift, stream_drift = Gram(cols, hidden.device), hidden.new_zeros(cols, cols), hidden.new_zeros(rows, cols)
    parts = batches(hidden)
    for number, (part, own) in enumerate(zip(parts, torch.split(weights.sqrt(), len(parts[0])), strict=True)):
        with _recording(stage.watched, stage.reader) as inputs, suppress(_Reached):
            block.call(part)
        roots = own.reshape(-1, 1)
        gram.add(x := inputs[stage.reader][0].flatten(0, -2) * roots)
        for module, total in zip(stage.watched, (drift, stream_drift), strict=False):
            total.addmm_(((exact[module][number] - inputs[module][0]).flatten(0, -2) * roots).T, x)
    return gram.matrix(), drift, stream_drift


def round_block(
    block: Block,
    stages: list[Stage],
    hidden: Tensor,
    exact: Inputs,
    importance_of: Callable[[str], Importance],
    processes: Processes,
) -> dict[str, QuantizedWeight]:
    """`hidden` is the quantized model's, and `exact` is from `float_pass`."""
    results = {}
    for stage in stages:
        importance = {name: importance_of(name) for name in stage.names}
        weights = torch.stack([own.tokens for own in importance.values()]).sum(0) ** _TOKEN_POWER
        hessian, drift, stream_drift = map(processes.summed, _statistics(block, stage, hidden, exact, weights))
        hessian = block.layers[stage.names[0]].rotated_square(hessian)
        sizes = {block.layers[name].width.group_size for name in stage.names}
        curvatures = {size: curvature_by_groups(hessian, size) for size in sizes}
        for name in stage.names:
            curvature = curvatures[(layer := block.layers[name]).width.group_size]
            missed = layer.linear.weight @ drift + (stream_drift if stage.stream else 0)
            aim = layer.weight + _SHARE_OF_FIT * curvature.divided(layer.rotated(missed))
            rounding = partial(round_two_sided, aim, curvature, importance[name].bands, layer.width)
            results[name] = processes.from_first(rounding)
        for name in stage.names:
            block.layers[name].assign(results[name])
    return results
