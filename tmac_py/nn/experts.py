"""A mixture's experts as linear layers. transformers holds them as two tensors, which hooks cannot see into."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Stack(nn.ModuleList):
    """The same layer of every expert."""

    def forward(self, x: Tensor, counts: Sequence[int]) -> Tensor:
        """`x` has the tokens of each expert in turn. An expert that has none is called too."""
        return torch.cat([layer(own) for layer, own in zip(self, torch.split(x, list(counts)), strict=True)])


class Experts(nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.gate_up_proj, self.down_proj = (
            Stack(nn.Linear(x.shape[2], x.shape[1], bias=False, device="meta") for _ in range(len(x)))
            for x in (original.gate_up_proj, original.down_proj)
        )
        self._apply_gate = original._apply_gate

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        order = top_k_index.flatten().argsort(stable=True)
        counts = top_k_index.flatten().bincount(minlength=len(self.down_proj)).tolist()
        tokens = order // top_k_index.shape[-1]
        outputs = self.down_proj(self._apply_gate(self.gate_up_proj(hidden_states[tokens], counts)), counts)
        weighted = (outputs * top_k_weights.flatten()[order, None]).to(hidden_states.dtype)
        return torch.zeros_like(hidden_states).index_add_(0, tokens, weighted)


def holds_experts(module: nn.Module) -> bool:
    return "expert" in type(module).__name__.lower() and any(x.ndim == 3 for x in module.parameters(recurse=False))


def is_usual_mixture(module: nn.Module) -> bool:
    """Gated, with a row for each output, and with nothing else to store."""
    is_plain = hasattr(module, "_apply_gate") and not getattr(module, "is_transposed", False)
    return is_plain and dict(module.named_parameters()).keys() == {"gate_up_proj", "down_proj"}
