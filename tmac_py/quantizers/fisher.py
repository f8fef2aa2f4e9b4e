"""The Fisher information at each layer's output: what an error there costs in KL divergence, by token and direction.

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
from tmac_py.base.system import physical_memory
from tmac_py.convert.matrices import stack_of
from tmac_py.nn.blocks import LOGITS_AT_ONCE, Blocks
from tmac_py.nn.meta_model import tensor_of
from tmac_py.quantizers.backward import BlockGradients, backward_pass
from tmac_py.quantizers.gram import Gram
from tmac_py.quantizers.workspace import Workspace

_MOST_ROWS = 2048  # of a diagonal block of the Fisher matrix; this bounds time and disk


@dataclass(frozen=True, slots=True)
class OutputFisher:
    token_weights: Tensor
    """|g|^2 as [window, token], for this process's windows."""
    diagonal_blocks: list[Tensor]
    """The blocks along the diagonal of the Fisher matrix, sum(g g^T)."""


def projected_gradient(blocks: Blocks, seed: int, numbers: Tensor, number: int, hidden: Tensor) -> Tensor:
    """g at the last hidden state. Each window has its own random signs, whichever process takes it."""
    generator, gradients = torch.Generator().manual_seed(seed + 7919 * int(numbers[number])), list[Tensor]()
    for part in torch.split(hidden, LOGITS_AT_ONCE):
        with torch.enable_grad():
            logits = blocks.logits(leaf := part.clone().requires_grad_())
        probabilities = logits.detach().softmax(-1)
        tokens, vocabulary = probabilities.shape
        signs = 2.0 * torch.randint(2, (tokens + vocabulary - 1,), generator=generator).to(logits.device) - 1
        direction = probabilities.sqrt().mul_(signs.unfold(0, vocabulary, 1))  # each token's signs are shifted by one
        direction.addcmul_(probabilities, direction.sum(-1, keepdim=True), value=-1)
        gradients += torch.autograd.grad(logits, leaf, direction)
    if not (gradient := torch.cat(gradients)).isfinite().all():
        raise TmacError("The float model predicts NaN", "Check its weights")
    return gradient


def _measure_block(found: BlockGradients, layers: Collection[str], numbers: range, work: Workspace) -> None:
    """Adds the statistics of the windows `numbers` to those that are saved for the earlier windows."""
    token_weights, grams = defaultdict[str, list[Tensor]](list), dict[str, list[Gram]]()
    for at_layers in found.windows:
        for name in (name for name in at_layers if name in layers and not stack_of(name)):
            gradient = at_layers[name][1].flatten(0, -2)
            chunks = gradient.chunk(-(-gradient.shape[1] // _MOST_ROWS), dim=1)
            if name not in grams:
                grams[name] = [Gram(chunk.shape[1], chunk.device) for chunk in chunks]
            for gram, chunk in zip(grams[name], chunks, strict=True):
                gram.add(chunk)
            token_weights[name].append(gradient.square().sum(-1))
    for name, own in token_weights.items():
        everyones = own[0].new_zeros((len(numbers), len(own[0])))
        work.processes.shard(everyones).copy_(torch.stack(own))
        parts = {"tokens": everyones} | {str(number): gram.matrix() for number, gram in enumerate(grams[name])}
        sums = {key: work.processes.all_reduce(x).cpu().numpy() for key, x in parts.items()}
        for key, before in work.load(f"{name}.importance").items() if numbers.start else ():
            sums[key] = np.concatenate([before, sums[key]]) if key == "tokens" else before + sums[key]
        work.save(f"{name}.importance", sums)


def measure_fisher(blocks: Blocks, windows: Tensor, layers: Collection[str], seed: int, work: Workspace) -> None:
    """Saves each layer's Fisher information in `work`. `windows` are those of all processes."""
    if work.has("importance"):
        return
    processes, window_bytes = work.processes, blocks.embed(windows[:1]).nbytes * (len(blocks) + 2)
    at_once = processes.count * processes.from_rank_zero(lambda: max(1, physical_memory() // 4 // window_bytes))
    starts = range(0, len(windows) - processes.count + 1, at_once)  # so that no process is left without a window
    for start, end in pairwise([*starts, len(windows)]):
        numbers = processes.shard(torch.arange(start, end))
        for found in backward_pass(blocks, windows[numbers], partial(projected_gradient, blocks, seed, numbers)):
            _measure_block(found, layers, range(start, end), work)
    work.save("importance", {})


def fisher_of(name: str, work: Workspace, device: torch.device) -> OutputFisher:
    saved = work.load(f"{name}.importance")
    token_weights = work.processes.shard(tensor_of(saved.pop("tokens"))).to(device)
    return OutputFisher(token_weights, [tensor_of(saved[str(number)]).to(device) for number in range(len(saved))])
