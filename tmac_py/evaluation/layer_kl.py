"""Estimates the KL divergence that each layer's quantization causes, for all layers from one backward pass.

To second order, a change d in a layer's outputs causes KL = E[(g . d)^2] / 2, where g is the gradient there of the
log-probability of tokens drawn from the model itself. Rounding errors have independent signs, so the square of the
sum is taken as the sum of the squares, which is far less noisy.
"""

import math
from collections.abc import Collection, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from tmac_py.base.errors import TmacError
from tmac_py.nn.blocks import Blocks
from tmac_py.quantizers.backward import BlockGradients, backward_pass
from tmac_py.quantizers.gptq import factor_hessians, gptq, hessians
from tmac_py.quantizers.grid import round_to_span
from tmac_py.quantizers.widths import Width


def _output_gradient(blocks: Blocks, generator: torch.Generator, _: int, hidden: Tensor) -> Tensor:
    with torch.enable_grad():
        logits = blocks.logits((leaf := hidden.clone().requires_grad_())[:-1])
        if not logits.isfinite().all():
            raise TmacError("The float model predicts NaN", "Check its weights")
        drawn = torch.multinomial(logits.detach().softmax(-1), 1, generator=generator)[:, 0]
        return torch.autograd.grad(nn.functional.cross_entropy(logits, drawn, reduction="sum"), leaf)[0]


def _weight_errors(
    blocks: Blocks, at: BlockGradients, layers: Collection[str], method: str, widths: Sequence[Width]
) -> dict[str, Tensor]:
    """[width, row, column] for each layer."""
    linears = {name: x for name, x in blocks.linears(at.index, at.block).items() if name in layers}
    run = partial(blocks.run, at.index, at.block, at.hidden)
    found = factor_hessians(hessians(linears, run)) if method == "gptq" else {}

    def error(name: str, width: Width) -> Tensor:
        weight: Tensor = linears[name].weight
        quantized = gptq(weight, found[name], width) if found else round_to_span(weight, width)
        return torch.from_numpy(quantized.dequantize()) - weight

    return {name: torch.stack([error(name, width) for width in widths]) for name in linears}


@torch.no_grad()
def estimated_kl(
    blocks: Blocks, windows: Tensor, layers: Collection[str], method: str, widths: Sequence[Width]
) -> dict[str, dict[int, float]]:
    sums = {name: torch.zeros(len(widths), dtype=torch.float64) for name in layers}
    for at in backward_pass(blocks, windows, partial(_output_gradient, blocks, torch.Generator().manual_seed(0))):
        errors = _weight_errors(blocks, at, layers, method, widths)
        for at_layers in at.windows:
            for name, (x, gradient) in (item for item in at_layers.items() if item[0] in errors):
                sums[name] += torch.stack([(x @ error.T).mul_(gradient).square_().sum() for error in errors[name]])
    bits, predictions = [width.bits for width in widths], math.prod(windows[:, 1:].shape)
    return {name: dict(zip(bits, (own / 2 / predictions).tolist(), strict=True)) for name, own in sums.items()}
