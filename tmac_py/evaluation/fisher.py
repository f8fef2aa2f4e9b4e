"""Estimates the KL divergence that each layer's quantization causes, for all layers from one backward pass.

To second order, a change d in a layer's outputs causes KL = E[(g . d)^2] / 2, where g is the gradient there of the
log-probability of tokens drawn from the model itself. Rounding errors have independent signs, so the square of the
sum is taken as the sum of the squares, which is far less noisy.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tmac_py.base.errors import TmacError
from tmac_py.base.progress import bar
from tmac_py.nn.blocks import Blocks, linears_of, watching
from tmac_py.nn.skeleton import block_name
from tmac_py.quantizers.gptq import curvatures, gptq
from tmac_py.quantizers.grid import round_to_span
from tmac_py.quantizers.widths import Width


def _output_gradients(blocks: Blocks, hidden: Tensor) -> Tensor:
    generator, gradients = torch.Generator().manual_seed(0), []
    for window in hidden:
        with torch.enable_grad():
            logits = blocks.logits((leaf := window.clone().requires_grad_())[:-1])
            if not logits.isfinite().all():
                raise TmacError("The float model predicts NaN", "Check its weights")
            drawn = torch.multinomial(logits.detach().softmax(-1), 1, generator=generator)[:, 0]
            gradients += torch.autograd.grad(nn.functional.cross_entropy(logits, drawn, reduction="sum"), leaf)
    return torch.stack(gradients)


def _weight_errors(
    blocks: Blocks, index: int, block: nn.Module, hidden: Tensor, method: str, widths: Sequence[Width]
) -> dict[str, Tensor]:
    """[width, row, column] for each layer."""
    linears = linears_of(block)
    found = curvatures(linears, lambda: blocks.run(index, block, hidden)) if method == "gptq" else {}

    def error(name: str, width: Width) -> Tensor:
        weight = linears[name].weight
        quantized = gptq(weight, found[name], width) if found else round_to_span(weight, width)
        return torch.from_numpy(quantized.dequantize()) - weight

    return {name: torch.stack([error(name, width) for width in widths]) for name in linears}


def _through_block(
    blocks: Blocks, index: int, hidden: Tensor, gradients: Tensor, method: str, widths: Sequence[Width]
) -> dict[str, Tensor]:
    """The sums of squares for each layer and width. `gradients` become those at the block's inputs."""
    block = blocks.load(index)
    errors = _weight_errors(blocks, index, block, hidden, method, widths)
    sums = {name: torch.zeros(len(widths), dtype=torch.float64) for name in errors}
    seen: dict[str, tuple[Tensor, Tensor]] = {}
    for window, gradient in zip(hidden[:, None], gradients[:, None], strict=True):
        with torch.enable_grad(), watching(linears_of(block), lambda name, x, y: seen.update({name: (x, y)})):
            output = blocks.bound(index, block)(leaf := window.clone().requires_grad_())
        at_input, *at_layers = torch.autograd.grad(output, [leaf, *(y for _, y in seen.values())], gradient)
        for (name, (x, _)), at_layer in zip(seen.items(), at_layers, strict=True):
            sums[name] += torch.stack([(x @ error.T).mul_(at_layer).square_().sum() for error in errors[name]])
        gradient.copy_(at_input)
    return sums


@torch.no_grad()
def estimated_kl(blocks: Blocks, windows: Tensor, method: str, widths: Sequence[Width]) -> dict[str, dict[int, float]]:
    inputs, found = [blocks.embed(windows, copies=len(blocks) + 2)], {}
    with bar("Running the float model", len(blocks), unit="block", leave=False) as progress:
        for index in range(len(blocks)):
            inputs.append(blocks.run(index, blocks.load(index), inputs[-1]))
            progress.update()
    gradients, predictions = _output_gradients(blocks, inputs.pop()), math.prod(windows[:, 1:].shape)
    with bar("Measuring the layers", len(blocks), unit="block", leave=False) as progress:
        for index in reversed(range(len(blocks))):
            for name, sums in _through_block(blocks, index, inputs.pop(), gradients, method, widths).items():
                means = zip(widths, (sums / 2 / predictions).tolist(), strict=True)
                found[f"{block_name(index)}.{name}"] = {width.bits: mean for width, mean in means}
            progress.update()
    return found
