"""The windows of tokens that a method learns from: the user's text, or text that the model writes itself."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.errors import InputError
from tmac_py.nn.skeleton import dequantized_linear, filled_model
from tmac_py.nn.tokens import check_context, text_windows, token_id
from tmac_py.progress import bar

_CACHE_BYTES = 1 << 30  # of keys and values, for the windows that are sampled together


def shuffled_windows(checkpoint: Checkpoint, text: Path, context: int, seed: int) -> Tensor:
    windows = text_windows(checkpoint, text, context)
    return windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(seed))]


def _whole_model(checkpoint: Checkpoint, device: torch.device) -> Any:
    """Sampling is the one step that needs every block at once."""
    weights = sum(torch.Size(stored.shape).numel() for stored in checkpoint.store.index.values())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if 3 * weights > memory:
        raise InputError(
            f"Sampling text needs the whole model in memory, {2 * weights / 2**30:.0f} GiB of it",
            "Give a text with --calibration",
        )
    dtype = torch.float32 if device.type == "cpu" and 8 * weights < memory else torch.bfloat16
    return filled_model(checkpoint, dequantized_linear, dtype).to(device)


@torch.no_grad()
def sampled_windows(checkpoint: Checkpoint, count: int, context: int, seed: int, device: torch.device) -> Tensor:
    """From the model's unaltered distribution, and on past the end of each of its documents."""
    check_context(checkpoint, context)
    starts = [token for role in ("bos", "eos") if (token := token_id(checkpoint, role)) is not None]
    if not starts:
        raise InputError("config.json names no token to start sampling from", "Give a text with --calibration")
    model, generator = _whole_model(checkpoint, device), torch.Generator().manual_seed(seed)
    config = model.config
    width = config.hidden_size // config.num_attention_heads * config.num_key_value_heads
    window_bytes = 2 * config.num_hidden_layers * width * context * model.dtype.itemsize
    windows = torch.full((count, context), starts[0])
    with bar("Sampling calibration text", count * (context - 1), unit="token", leave=False) as progress:
        for batch in windows.split(max(1, _CACHE_BYTES // window_bytes)):
            past = None
            for position in range(1, context):
                output = model(batch[:, position - 1, None].to(device), past_key_values=past, use_cache=True)
                cumulative = output.logits[:, -1].float().softmax(-1).cumsum(-1).cpu()
                draws = torch.rand((len(batch), 1), generator=generator) * cumulative[:, -1:]
                batch[:, position] = torch.searchsorted(cumulative, draws)[:, 0].clamp(max=config.vocab_size - 1)
                past = output.past_key_values
                progress.update(len(batch))
    return windows
