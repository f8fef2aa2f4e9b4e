"""A model that is run one block at a time, so that only that block need be in memory."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.nn.skeleton import MakeLinear, block_name, dequantized_linear, empty_model, fill, fill_ends

_TOKENS_AT_ONCE = 1024


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class _Recorder(nn.Module):
    """Stands in for a block, to learn the masks and positions that the model hands it."""

    def forward(self, hidden: Tensor, **arguments: Any) -> Tensor:
        self.arguments = arguments
        return hidden


class Blocks:
    """In float32, for windows of `context` tokens. Hidden states are [window, token, channel]."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        context: int,
        device: torch.device | str = "cpu",
        make_linear: MakeLinear = dequantized_linear,
    ) -> None:
        self.checkpoint, self.device, self._make_linear = checkpoint, torch.device(device), make_linear
        self._model = model = empty_model(checkpoint)
        self._empty_blocks = list(model.model.layers)
        model.model.layers = nn.ModuleList(_Recorder() for _ in self._empty_blocks)
        fill_ends(model, checkpoint, make_linear)
        model.to(device).model(torch.zeros((1, context), dtype=torch.long, device=device), use_cache=False)
        self._arguments = [recorder.arguments for recorder in model.model.layers]

    def __len__(self) -> int:
        return len(self._empty_blocks)

    def load(self, index: int) -> nn.Module:
        empty = copy.deepcopy(self._empty_blocks[index])
        return fill(empty, block_name(index), self.checkpoint, self._make_linear).to(self.device)

    def embed(self, windows: Tensor, copies: int = 3) -> Tensor:
        """The caller will hold `copies` of such hidden states."""
        needed = copies * windows.numel() * self._model.config.hidden_size * 4
        if self.device.type == "cpu" and needed > physical_memory():
            raise InputError(
                f"The hidden states of {len(windows)} windows take {needed / 2**30:.0f} GiB, which do not fit",
                "Lower --windows or --context",
            )
        hidden: Tensor = self._model.model.embed_tokens(windows.to(self.device))
        return hidden

    def bound(self, index: int, block: nn.Module) -> Callable[[Tensor], Tensor]:
        return lambda hidden: block(hidden, **self._arguments[index])

    @torch.no_grad()
    def run(self, index: int, block: nn.Module, hidden: Tensor) -> Tensor:
        output, step = torch.empty_like(hidden), max(1, _TOKENS_AT_ONCE // hidden.shape[1])
        for part, result in zip(torch.split(hidden, step), torch.split(output, step), strict=True):
            result.copy_(self.bound(index, block)(part))
        return output

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._model.lm_head(self._model.model.norm(hidden))
        return logits


def linears_of(block: nn.Module) -> dict[str, nn.Linear]:
    return {name: module for name, module in block.named_modules() if isinstance(module, nn.Linear)}


@contextmanager
def watching(linears: Mapping[str, nn.Module], see: Callable[[str, Tensor, Tensor], None]) -> Iterator[None]:
    """Shows `see` the name, the input and the output of each call of these layers."""

    def hook(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        see(name, inputs[0], output)

    with ExitStack() as hooks:
        for name, linear in linears.items():
            hooks.enter_context(linear.register_forward_hook(partial(hook, name)))
        yield
