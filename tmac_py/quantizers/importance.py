"""How much an error in each layer's output costs in KL divergence: by token, and by direction.

To second order, a change d in a layer's outputs causes KL = E[(g . d)^2] / 2, where g is the gradient there of a random
projection of the logits whose covariance is the softmax's Fisher information. |g|^2 then weighs the tokens, as in
GuidedQuant (Kim et al., 2025), and the sum of g g^T the outputs, as in YAQA (Tseng et al., 2025).
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tmac_py.base.errors import TmacError
from tmac_py.convert.matrices import stack_of
from tmac_py.nn.blocks import LOGITS_AT_ONCE, Blocks, physical_memory
from tmac_py.nn.meta_model import tensor_of
from tmac_py.quantizers.backward import BlockGradients, backward_pass
from tmac_py.quantizers.gram import Gram
from tmac_py.quantizers.workspace import Workspace

_MOST_ROWS = 2048  # in a band of outputs that are weighed together; this bounds time and disk


@dataclass(frozen=True, slots=True)
class Importance:
    tokens: Tensor
    """[window, token], for this process's windows."""
    bands: list[Tensor]
    """The Fisher information of each run of outputs."""


def projected_gradient(blocks: Blocks, seed: int, numbers: Tensor, number: int, hidden: Tensor) -> Tensor:
    """Each window has its own random signs, whichever process takes it."""
    generator, gradients = torch.Generator().manual_seed(seed + 7919 * int(numbers[number])), list[Tensor]()
    for part in torch.split(hidden, LOGITS_AT_ONCE):
        with torch.enable_grad():
            logits = blocks.logits(leaf := part.clone().requires_grad_())
        chances = logits.detach().softmax(-1)
        signs = 2.0 * torch.randint(2, (sum(chances.shape) - 1,), generator=generator).to(chances.device) - 1
        direction = chances.sqrt().mul_(signs.unfold(0, chances.shape[1], 1))  # each token's start one further on
        direction.addcmul_(chances, direction.sum(-1, keepdim=True), value=-1)
        gradients += torch.autograd.grad(logits, leaf, direction)
    if not (gradient := torch.cat(gradients)).isfinite().all():
        raise TmacError("The float model predicts NaN", "Check its weights")
    return gradient


def _measure_block(found: BlockGradients, layers: Collection[str], numbers: range, work: Workspace) -> None:
    """Adds what the windows of these numbers show to what those before them have."""
    tokens, grams = defaultdict[str, list[Tensor]](list), dict[str, list[Gram]]()
    for at_layers in found.windows:
        for name in (name for name in at_layers if name in layers and not stack_of(name)):
            gradient = at_layers[name][1].flatten(0, -2)
            bands = gradient.chunk(-(-gradient.shape[1] // _MOST_ROWS), dim=1)
            if name not in grams:
                grams[name] = [Gram(band.shape[1], band.device) for band in bands]
            for gram, band in zip(grams[name], bands, strict=True):
                gram.add(band)
            tokens[name].append(gradient.square().sum(-1))
    for name, own in tokens.items():
        everyones = own[0].new_zeros((len(numbers), len(own[0])))
        work.processes.share(everyones).copy_(torch.stack(own))
        parts = {"tokens": everyones} | {str(number): gram.matrix() for number, gram in enumerate(grams[name])}
        sums = {key: work.processes.summed(x).cpu().numpy() for key, x in parts.items()}
        for key, before in work.load(f"{name}.importance").items() if numbers.start else ():
            sums[key] = np.concatenate([before, sums[key]]) if key == "tokens" else before + sums[key]
        work.save(f"{name}.importance", sums)


def measure_importance(blocks: Blocks, windows: Tensor, layers: Collection[str], seed: int, work: Workspace) -> None:
    """Leaves it in `work`. `windows` are those of all processes."""
    if work.has("importance"):
        return
    processes, window_bytes = work.processes, blocks.embed(windows[:1]).nbytes * (len(blocks) + 2)
    at_once = processes.count * processes.from_first(lambda: max(1, physical_memory() // 4 // window_bytes))
    starts = range(0, len(windows) - processes.count + 1, at_once)  # so that no process is left without a window
    for start, end in pairwise([*starts, len(windows)]):
        numbers = processes.share(torch.arange(start, end))
        for found in backward_pass(blocks, windows[numbers], partial(projected_gradient, blocks, seed, numbers)):
            _measure_block(found, layers, range(start, end), work)
    work.save("importance", {})


def importance_of(name: str, work: Workspace, device: torch.device) -> Importance:
    saved = work.load(f"{name}.importance")
    tokens = work.processes.share(tensor_of(saved.pop("tokens"))).to(device)
    return Importance(tokens, [tensor_of(saved[str(number)]).to(device) for number in range(len(saved))])
