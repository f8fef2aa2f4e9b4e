"""The ways to get a model's predictions for windows of tokens."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code
from tmac_py.base.errors import InputError
from tmac_py.base.permissions import narrow_mode
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.codegen.kernel_set import KernelSet, kernels_for
from tmac_py.compiler.host import host_isa
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_run.logits import window_logits
from tmac_py.nn.blocks import LOGITS_AT_ONCE, Blocks
from tmac_py.nn.linear import Linear
from tmac_py.nn.meta_model import MakeLinear
from tmac_py.reference import Tables, fast_table_matmul
from tmac_py.values.kernel import TABLE_BITS, KernelFormat
from tmac_py.values.tuning import ALL_ON_GGML, UNTUNED, Tuning
from tmac_py.values.weights import QuantizedWeight

Predictions = Iterator[Tensor]
"""Log-probabilities [position, token], `LOGITS_AT_ONCE` positions at a time. A window's last position is left out."""


class _ReferenceLinear(nn.Module):
    def __init__(self, weight: QuantizedWeight, bias: Tensor | None, tables: Tables) -> None:
        super().__init__()
        self._weight, self._tables, self.bias = weight, tables, bias

    def forward(self, x: Tensor) -> Tensor:
        y = torch.from_numpy(fast_table_matmul(x.numpy(), self._weight, self._tables)).float()
        return y if self.bias is None else y + self.bias


def is_generated(tables: Tables) -> bool:
    return tables.bits in TABLE_BITS and tables == Tables(bits=tables.bits)


def table_layers(tables: Tables) -> MakeLinear:
    """On the generated kernels if they have such tables, and else on the reference."""
    return partial(Linear, table_bits=tables.bits) if is_generated(tables) else partial(_ReferenceLinear, tables=tables)


def _from_hidden(blocks: Blocks, hidden: Tensor) -> Predictions:
    parts = (part for window in hidden for part in window[:-1].split(LOGITS_AT_ONCE))
    return (blocks.logits(part).cpu().log_softmax(-1) for part in parts)


def _from_logits(windows: Iterator[Tensor]) -> Predictions:
    return (part.cpu().float().log_softmax(-1) for window in windows for part in torch.split(window, LOGITS_AT_ONCE))


def block_predictions(blocks: Blocks, windows: Tensor, label: str) -> Predictions:
    """In torch, one block at a time."""
    return _from_hidden(blocks, blocks.last_hidden(windows, label))


def tuned_predictions(model: ModelFile, windows: Tensor, tuning: Tuning, kernels: KernelSet) -> Predictions:
    """In llama.cpp, with each matrix on the kernels that `tmac run` would give it."""
    return _from_logits(map(torch.tensor, window_logits(model, windows.numpy(), tuning, kernels)))


def file_predictions(model: ModelFile, windows: Tensor, table_bits: int = 8) -> Predictions:
    """In llama.cpp: INT_N on the generated kernels, and a stock file on ggml's own."""
    tuning = UNTUNED.with_table_bits(table_bits) if model.layouts else ALL_ON_GGML
    formats = map(KernelFormat.of, model.specs if model.layouts else ())
    return tuned_predictions(model, windows, tuning, kernels_for(host_isa(), formats, tuning))


def module_predictions(model: nn.Module, windows: Tensor) -> Predictions:
    """On its own device and in its own type."""
    if model.training:
        raise InputError("The model is in training mode, in which dropout is at work", "Call its eval() first")
    device = next((x.device for x in model.parameters()), None)
    outputs = (model(window[None].to(device)) for window in windows)
    return _from_logits(getattr(output, "logits", output)[0, :-1] for output in outputs)


def float_predictions(checkpoint: Checkpoint, windows: Tensor) -> Predictions:
    """Every experiment on one model and text needs this same pass, so it is cached."""
    blocks = Blocks(checkpoint, windows.shape[1])
    code = digest_code(__name__, libraries=("torch", "transformers"))
    key = digest(checkpoint.content_digest(), windows.shape, windows.numpy().tobytes(), code)

    def make(folder: Path) -> None:
        np.save(folder / "hidden.npy", blocks.last_hidden(windows, "Running the float model").numpy())

    entry = cache.entry(f"evaluations/{key}", make)
    narrow_mode(entry, 0o700)  # it gives away the user's text, as well as the model
    return _from_hidden(blocks, torch.from_numpy(np.load(entry / "hidden.npy")))
