"""Text that the model writes itself."""

from typing import Any

import torch
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.base.progress import bar
from tmac_py.base.system import physical_memory
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.llama_run.prompt import render_prompt
from tmac_py.nn.blas import with_frozen_linears
from tmac_py.nn.gguf_checkpoint import GgufCheckpoint
from tmac_py.nn.meta_model import dequantized_linear, filled_model
from tmac_py.nn.tokens import check_context, token_id, tokens_of
from tmac_py.witness.probes import QUESTION, chat_of

_WITHOUT_SAMPLING = "Give a text with --calibration, and --own-text 0"
_CACHE_BYTES = 1 << 30  # of keys and values, for the documents that are sampled together
_DOCUMENT_TOKENS = 256  # a step reads all the weights, so more documents with fewer steps are quicker


def _sampling_dtype(checkpoint: Checkpoint, device: torch.device) -> torch.dtype:
    """Sampling is the one step that needs every block at once."""
    weights = sum(torch.Size(stored.shape).numel() for stored in checkpoint.store.index.values())
    memory = physical_memory()
    if 3 * weights > memory:
        raise InputError(
            f"Sampling text needs the whole model in memory, {2 * weights / 2**30:.0f} GiB of it",
            _WITHOUT_SAMPLING,
        )
    return torch.float32 if device.type == "cpu" and 8 * weights < memory else torch.bfloat16


def _chat_opening(checkpoint: Checkpoint, first: int) -> list[int]:
    """The chat template up to the user's first word, from which a chat model asks a question and answers it."""
    if isinstance(checkpoint, GgufCheckpoint):
        chat: str | None = render_prompt(checkpoint.file.container, QUESTION)
    else:
        chat = chat_of(checkpoint.tokenizer)
    opening = (chat or "").rpartition(QUESTION)[0]
    tokens = tokens_of(checkpoint, opening) if opening else []
    return tokens if tokens[:1] == [first] else [first, *tokens]


def _documents(model: Any, count: int, length: int, opening: list[int], generator: torch.Generator) -> Tensor:
    """Every other document starts with the whole `opening`, and the rest with its first token."""

    def draw(tokens: Tensor, scores: Tensor) -> Tensor:
        """By the inverse CDF, since torch's own sampling draws a random number for every token of the vocabulary."""
        totals = scores.softmax(-1).cumsum(-1)
        uniform = torch.rand((len(scores), 1), generator=generator).to(scores.device)
        drawn = (totals < uniform * totals[:, -1:]).sum(-1, keepdim=True)
        if tokens.shape[1] < len(opening):
            drawn[1::2] = opening[tokens.shape[1]]
        progress.update()
        return torch.zeros_like(scores).scatter_(1, drawn, 1)

    first = torch.full((count, 1), opening[0], device=model.device)
    model.generation_config.update(do_sample=False, max_new_tokens=length - 1, eos_token_id=None)
    model.config.eos_token_id = None
    with bar(f"Sampling {count} texts", length - 1, unit="token", leave=False) as progress:
        documents: Tensor = model.generate(first, attention_mask=torch.ones_like(first), logits_processor=[draw])
    return documents.cpu()


@torch.no_grad()
def sampled_windows(checkpoint: Checkpoint, count: int, context: int, seed: int, device: torch.device) -> Tensor:
    """Sampled at temperature 1, without stopping at EOS. A long window holds several documents."""
    check_context(checkpoint, context)
    starts = [token for role in ("bos", "eos") if (token := token_id(checkpoint, role)) is not None]
    if not starts:
        raise InputError("config.json names no token to start sampling from", _WITHOUT_SAMPLING)
    each = -(-context // _DOCUMENT_TOKENS)
    length, opening = -(-context // each), _chat_opening(checkpoint, starts[0])
    opening = opening if 2 * len(opening) < length else opening[:1]
    model: Any = filled_model(checkpoint, dequantized_linear, _sampling_dtype(checkpoint, device)).to(device)
    if model.dtype == torch.float32:
        with_frozen_linears(model)
    config = model.config
    heads = getattr(config, "num_attention_heads", 1)
    width = config.hidden_size // heads * (getattr(config, "num_key_value_heads", None) or heads)
    at_once = max(2, _CACHE_BYTES // (2 * config.num_hidden_layers * width * length * model.dtype.itemsize))
    batches, generator = torch.arange(count * each).chunk(-(-count * each // at_once)), torch.Generator()
    generator.manual_seed(seed)
    documents = torch.cat([_documents(model, len(batch), length, opening, generator) for batch in batches])
    return documents.view(count, -1)[:, :context]
