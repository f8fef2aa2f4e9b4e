"""A transformers model whose quantized layers run on the generated kernels."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from tmac_py.base.errors import InputError
from tmac_py.nn.linear import Linear, refuse_to_save
from tmac_py.nn.packed import Packed
from tmac_py.nn.skeleton import filled_model
from tmac_py.nn.source import open_checkpoint


def from_pretrained(
    model: str | Path,
    *,
    dtype: torch.dtype = torch.float32,
    bits: int | None = None,
    group_size: int | None = None,
    table_bits: int | None = None,
) -> Any:
    """A causal language model from a hub id, a folder or an INT_N GGUF, in evaluation mode.

    `dtype` is that of the activations and of the layers that are not quantized. `bits` and `group_size` round a float
    checkpoint as `tmac pack` does. `table_bits` is as in `matmul`.
    """
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise InputError(f"dtype is {dtype!r}", "Give torch.float32, torch.float16 or torch.bfloat16")
    if not (checkpoint := open_checkpoint(model, bits, group_size)):
        raise InputError(f"{model} is a float checkpoint", "Say how to quantize it, as with bits=4")
    loaded = filled_model(checkpoint, partial(Linear, table_bits=table_bits), dtype)
    # Evaluation harnesses find the tokenizer by this name.
    is_packed, is_file = isinstance(checkpoint, Packed), Path(model).expanduser().is_file()
    loaded.name_or_path = loaded.config.name_or_path = str(checkpoint.folder if is_file and not is_packed else model)
    if not is_packed and checkpoint.generation_config:
        loaded.generation_config = transformers.GenerationConfig.from_dict(checkpoint.generation_config)
    loaded.save_pretrained = refuse_to_save
    return loaded
