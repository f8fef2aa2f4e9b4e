"""A model that is run one block at a time, so that only that block need be in memory."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.base.system import physical_memory
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.nn.blas import with_frozen_linears
from tmac_py.nn.meta_model import MakeLinear, MetaModel, dequantized_linear
from tmac_py.nn.side_inputs import Call, SideInputs

LOGITS_AT_ONCE = 128  # tokens
_TOKENS_AT_ONCE = 1024


class _Catcher(nn.Module):
    """Replaces a block, to record the arguments that the model passes it, or to return a given hidden state."""

    def __init__(self, block: nn.Module, on_call: Callable[[Call], Any]) -> None:
        super().__init__()
        vars(self).update({name: value for name, value in vars(block).items() if not name.startswith("_")})
        self._on_call = on_call

    def forward(self, residual: Tensor, *positional: Any, **named: Any) -> Any:
        return self._on_call(Call(residual, positional, named))


class Blocks:
    """In float32, for windows of `context` tokens. Hidden states are [window, token, channel], and their first `width`
    channels are the residual stream. Layers go by their names in the checkpoint."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        context: int,
        device: torch.device | str = "cpu",
        make_linear: MakeLinear = dequantized_linear,
    ) -> None:
        self.checkpoint, self.device = checkpoint, torch.device(device)
        self._meta_model = meta_model = MetaModel(checkpoint, make_linear)
        self._model, self._empty_blocks = meta_model.model, list(meta_model.blocks)
        self._calls: list[Call] = []
        self._returns_tuples: bool | None = None
        self._last_residual: Tensor | None = None
        catchers = nn.ModuleList(_Catcher(block, self._on_call) for block in self._empty_blocks)
        self._model.set_submodule(meta_model.blocks_name, catchers)
        meta_model.fill_outside_blocks()
        with_frozen_linears(self._model.to(device))
        calls, others = (self._calls_for(torch.full((1, context), token, device=device)) for token in (0, 1))
        if not all(call.residual.equal(calls[0].residual) for call in calls):
            raise InputError(
                f"{checkpoint.architecture} computes between its blocks, so it cannot be run one block at a time",
                "Round it with `tmac pack --bits`, and score that file",
            )
        self._side_inputs = SideInputs(calls, others)
        self.width, self.head_name = self._side_inputs.width, meta_model.stored_module(meta_model.head_name)
        self.embedding_name = meta_model.stored_module(meta_model.embedding_name)
        self.is_tied: bool = self._model.config.tie_word_embeddings

    def _on_call(self, call: Call) -> Any:
        if self._returns_tuples is None:  # as the blocks of some older families do
            output = self.load(0)(call.residual, *call.positional, **call.named)
            self._returns_tuples = isinstance(output, tuple)
        self._calls.append(call)
        is_last = self._last_residual is not None and len(self._calls) == len(self)
        residual = self._last_residual if is_last else call.residual
        return (residual, None, None) if self._returns_tuples else residual

    @torch.no_grad()
    def _calls_for(self, windows: Tensor) -> list[Call]:
        self._calls = []
        self._model.base_model(windows, use_cache=False)
        return self._calls

    def __len__(self) -> int:
        return len(self._empty_blocks)

    @property
    def head(self) -> nn.Module:
        """The output layer."""
        head: nn.Module = self._model.get_submodule(self._meta_model.head_name)
        return head

    @property
    def embedding(self) -> Tensor:
        """[token, channel]"""
        weight: Tensor = self._model.get_parameter(f"{self._meta_model.embedding_name}.weight")
        return weight

    @contextmanager
    def embedding_with(self, weight: Tensor | None) -> Iterator[None]:
        """Within the context, `embed` uses `weight` as the token embedding. With None, nothing changes."""
        module, own = self._model.get_submodule(self._meta_model.embedding_name), self.embedding
        module.weight = own if weight is None else nn.Parameter(weight, requires_grad=False)
        try:
            yield
        finally:
            module.weight = own

    def load(self, index: int) -> nn.Module:
        empty = copy.deepcopy(self._empty_blocks[index])
        block = self._meta_model.fill(empty, f"{self._meta_model.blocks_name}.{index}")
        return with_frozen_linears(block.to(self.device))

    def paths(self, index: int, block: nn.Module) -> dict[str, str]:
        """Where in the block each of its linear layers is."""
        parts = [part for part, module in block.named_modules() if isinstance(module, nn.Linear)]
        prefix = f"{self._meta_model.blocks_name}.{index}"
        return {self._meta_model.stored_module(f"{prefix}.{part}"): part for part in parts}

    def linears(self, index: int, block: nn.Module) -> dict[str, Any]:
        return {name: block.get_submodule(path) for name, path in self.paths(index, block).items()}

    def embed(self, windows: Tensor, copies: int = 3) -> Tensor:
        """The first block's input. Refused if `copies` of it, which the caller will hold, do not fit in memory."""
        if not len(windows):
            return torch.empty((*windows.shape, self.width), device=self.device)
        parts = (self._side_inputs.first_hidden(self._calls_for(part.to(self.device))) for part in batches(windows))
        first = next(parts)
        needed = copies * len(windows) * first[0].nbytes
        if self.device.type == "cpu" and needed > physical_memory():
            raise InputError(
                f"The hidden states of {len(windows)} windows take {needed / 2**30:.0f} GiB, which do not fit",
                "Lower --windows or --context",
            )
        return torch.cat([first, *parts])

    def bound(self, index: int, block: nn.Module) -> Callable[[Tensor], Tensor]:
        return partial(self._side_inputs.call, index, block)

    @torch.no_grad()
    def run(self, index: int, block: nn.Module, hidden: Tensor) -> Tensor:
        output = None
        for number, part in enumerate(batches(hidden)):
            result = self.bound(index, block)(part)
            output = result.new_empty((len(hidden), *result.shape[1:])) if output is None else output
            batches(output)[number].copy_(result)
        return hidden if output is None else output

    def last_hidden(self, windows: Tensor, label: str) -> Tensor:
        """The residual stream after the last block. `label` is for the progress bar."""
        hidden = self.embed(windows)
        with bar(label, len(self), unit="block", leave=False) as progress:
            for index in range(len(self)):
                hidden = self.run(index, self.load(index), hidden)
                progress.update()
        return hidden[..., : self.width]

    def logits(self, hidden: Tensor, head: nn.Module | None = None) -> Tensor:
        """For [token, channel], through the model's final norm and output layer, and any scaling or soft cap."""
        own_head, self._calls, self._last_residual = self.head, [], hidden[:, None, : self.width]
        self._model.set_submodule(self._meta_model.head_name, head or own_head)
        try:
            tokens = torch.zeros((len(hidden), 1), dtype=torch.long, device=self.device)
            logits: Tensor = self._model(tokens, use_cache=False).logits.squeeze(1)
        finally:
            self._model.set_submodule(self._meta_model.head_name, own_head)
            self._last_residual = None
        return logits

    def head_inputs(self, hidden: Tensor) -> Tensor:
        """The output layer's input, as [window, token, channel]."""
        seen: list[Tensor] = []
        with forward_hooks({"": (probe := nn.Identity())}, lambda _, x, __: seen.append(x.squeeze(1))):
            for window in hidden:
                self.logits(window, probe)
        return torch.stack(seen)


def batches(windows: Tensor) -> tuple[Tensor, ...]:
    """As many windows at a time as stay in cache."""
    return tuple(torch.split(windows, max(1, _TOKENS_AT_ONCE // windows.shape[1])))


@contextmanager
def forward_hooks(linears: Mapping[str, nn.Module], record: Callable[[str, Tensor, Tensor], None]) -> Iterator[None]:
    """Calls `record` with the name, the input and the output after each call of these layers."""

    def hook(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        record(name, inputs[0], output)

    with ExitStack() as hooks:
        for name, linear in linears.items():
            hooks.enter_context(linear.register_forward_hook(partial(hook, name)))
        yield


@contextmanager
def forward_pre_hooks(
    modules: Iterable[nn.Module], hook: Callable[[nn.Module, tuple[Any, ...]], None]
) -> Iterator[None]:
    """Calls `hook` with the module and its arguments before each call. A module that is listed twice gets one hook."""
    with ExitStack() as hooks:
        for module in dict.fromkeys(modules):
            hooks.enter_context(module.register_forward_pre_hook(hook))
        yield
