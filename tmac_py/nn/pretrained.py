"""A transformers model whose quantized layers run on the generated kernels."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from tmac_py.base.errors import InputError
from tmac_py.diagnosis.model import judge_weights
from tmac_py.model.hub import HubId
from tmac_py.nn.gguf_checkpoint import GgufCheckpoint
from tmac_py.nn.linear import Linear, refuse_to_save
from tmac_py.nn.meta_model import filled_model
from tmac_py.nn.open_checkpoint import open_checkpoint
from tmac_py.witness.perplexity import check_tiling


def _at_revision(model: str | Path, revision: str | None) -> str | Path:
    if revision is None:
        return model
    if Path(model).expanduser().exists() or not HubId.parse(named := f"{model}@{revision}"):
        raise InputError(f"{model} cannot have the revision {revision!r}", "Give one revision, with a hub id")
    return named


def from_pretrained(
    model: str | Path,
    *,
    dtype: torch.dtype = torch.float32,
    bits: int | None = None,
    group_size: int | None = None,
    table_bits: int | None = None,
    revision: str | None = None,
    attn_implementation: str | None = None,
) -> Any:
    """A causal language model from a hub id, a folder or an INT_N GGUF, in evaluation mode.

    `dtype` is that of the activations and of the layers that are not quantized. `bits` and `group_size` round a float
    checkpoint as `tmac pack` does. `table_bits` is as in `matmul`. The last two are as in transformers.
    """
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise InputError(f"dtype is {dtype!r}", "Give torch.float32, torch.float16 or torch.bfloat16")
    if not (checkpoint := open_checkpoint(_at_revision(model, revision), bits, group_size)):
        raise InputError(f"{model} is a float checkpoint", "Say how to quantize it, as with bits=4")
    if isinstance(checkpoint, GgufCheckpoint):
        judge_weights(checkpoint.file)
        check_tiling(checkpoint.file)
    loaded = filled_model(checkpoint, partial(Linear, table_bits=table_bits), dtype, attn_implementation)
    # Evaluation harnesses find the tokenizer by this name.
    is_packed, is_file = isinstance(checkpoint, GgufCheckpoint), Path(model).expanduser().is_file()
    is_by_folder = not is_packed and (is_file or revision is not None or "@" in str(model))
    loaded.name_or_path = loaded.config.name_or_path = str(checkpoint.folder if is_by_folder else model)
    if not is_packed and checkpoint.generation_config:
        loaded.generation_config = transformers.GenerationConfig.from_dict(checkpoint.generation_config)
    loaded.save_pretrained = refuse_to_save
    return loaded
