"""What a block needs beside the residual stream, where that depends on the tokens, as in Gemma 4.

These side inputs travel as further channels of the hidden states: first the model's per-layer inputs, and then the keys
and values that earlier blocks share. So all code that handles hidden states or their gradients handles them too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_SHARED = "shared_kv_states"


@dataclass(frozen=True, slots=True)
class Call:
    """A block's arguments."""

    residual: Tensor
    positional: tuple[Any, ...]
    named: dict[str, Any]


def _differs(one: object, other: object) -> bool:
    return isinstance(one, Tensor) and isinstance(other, Tensor) and not one.equal(other)


class SideInputs:
    def __init__(self, calls: Sequence[Call], other_calls: Sequence[Call]) -> None:
        """Takes each block's call for two different windows. Arguments that differ depend on the tokens."""
        self._calls, self.width = calls, calls[0].residual.shape[-1]
        self._inputs: list[dict[int, slice]] = []
        """For each block, the channels of each positional argument that depends on the tokens."""
        self._shared_from = self.width
        for call, other in zip(calls, other_calls, strict=True):
            self._inputs.append({})
            for place, (value, others) in enumerate(zip(call.positional, other.positional, strict=True)):
                if _differs(value, others):
                    self._inputs[-1][place] = slice(self._shared_from, self._shared_from + value.shape[-1])
                    self._shared_from += value.shape[-1]
        self._heads: dict[Any, int] = {}
        self._shared_widths: dict[Any, int] = {}

    def first_hidden(self, calls: Sequence[Call]) -> Tensor:
        inputs = [call.positional[place] for call, own in zip(calls, self._inputs, strict=True) for place in own]
        return torch.cat([calls[0].residual, *inputs], -1)

    def _shared_in(self, hidden: Tensor) -> dict[Any, tuple[Tensor, ...]]:
        shared, rest = {}, hidden[..., self._shared_from :]
        for key, width in self._shared_widths.items():
            if rest.shape[-1]:
                keys_and_values = torch.unflatten(rest[..., :width], -1, (2, self._heads[key], -1))
                shared[key], rest = keys_and_values.permute(2, 0, 3, 1, 4).unbind(), rest[..., width:]
        return shared

    def call(self, index: int, block: nn.Module, hidden: Tensor) -> Tensor:
        call, inputs, shared = self._calls[index], self._inputs[index], self._shared_in(hidden)
        positional = [hidden[..., inputs[place]] if place in inputs else x for place, x in enumerate(call.positional)]
        named = call.named | ({_SHARED: shared} if _SHARED in call.named else {})
        output = block(hidden[..., : self.width], *positional, **named)
        parts: list[Tensor] = [output[0] if isinstance(output, tuple) else output]
        if self._shared_from == self.width and not shared:
            return parts[0]
        parts.append(hidden[..., self.width : self._shared_from])
        for key, keys_and_values in shared.items():  # each [window, head, token, channel]
            parts.append(torch.stack(keys_and_values).permute(1, 3, 0, 2, 4).flatten(2))
            self._heads[key], self._shared_widths[key] = keys_and_values[0].shape[1], parts[-1].shape[-1]
        return torch.cat(parts, -1)
