"""The ways to run a model's windows up to its output layer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.linear import Linear
from tmac_py.nn.skeleton import MakeLinear
from tmac_py.reference import Tables, fast_table_matmul
from tmac_py.values.kernel import TABLE_BITS
from tmac_py.values.weights import QuantizedWeight

Predict = Callable[[slice], Tensor]
"""The log-probabilities of some of the predictions, which are numbered through all windows."""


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


def predictor(blocks: Blocks, hidden: Tensor) -> Predict:
    predicting = hidden[:, :-1].flatten(0, 1)
    return lambda part: blocks.logits(predicting[part]).log_softmax(-1)


def float_predictor(checkpoint: Checkpoint, windows: Tensor) -> Predict:
    """Every experiment on one model and text needs this same pass, so it is cached."""
    blocks = Blocks(checkpoint, windows.shape[1])
    code = digest_code(__name__, libraries=("torch", "transformers"))
    key = digest(checkpoint.content_digest(), windows.shape, windows.numpy().tobytes(), code)

    def make(folder: Path) -> None:
        np.save(folder / "hidden.npy", blocks.last_hidden(windows, "Running the float model").numpy())

    return predictor(blocks, torch.from_numpy(np.load(cache.entry(f"evaluations/{key}", make) / "hidden.npy")))
