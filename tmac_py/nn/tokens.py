"""Text as windows of tokens."""

import subprocess
from pathlib import Path

import torch
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_pieces
from tmac_py.base.text import printable
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.llama.build import host_program
from tmac_py.nn.packed import Packed
from tmac_py.packing.architectures import vocabulary_size

MAX_TEXT_MIB = 64
_CHARACTERS_AT_ONCE = 4 << 20  # a tokenizer needs over 100 bytes of memory for each
_CHARACTERS_PER_TOKEN = 32  # more than any text has


def _tokens(checkpoint: Checkpoint, text: str) -> list[int]:
    """A GGUF's tokenizer is more than its vocabulary, and only llama.cpp knows the rest."""
    if not isinstance(checkpoint, Packed):
        return list(checkpoint.tokenizer(text, add_special_tokens=False, verbose=False).input_ids)
    command = [host_program("tmac-tokenize"), checkpoint.file.path]
    result = subprocess.run(command, input=text.encode(), capture_output=True)
    if result.returncode:
        said = printable(result.stderr.decode(errors="replace").strip()[-300:])
        raise InputError(f"llama.cpp cannot use the tokenizer of {checkpoint.file.path} ({said})", "Pack it again")
    return list(map(int, result.stdout.split()))


def token_id(checkpoint: Checkpoint, role: str) -> int | None:
    stated = checkpoint.config.get(f"{role}_token_id")
    first = stated[0] if isinstance(stated, list) and stated else stated
    return first if isinstance(first, int) and first >= 0 else None


def check_context(checkpoint: Checkpoint, context: int) -> None:
    if isinstance(longest := checkpoint.config.get("max_position_embeddings"), int) and context > longest:
        raise InputError(f"The model takes at most {longest} tokens, not {context}", "Use a shorter --context")


def _first_tokens(checkpoint: Checkpoint, path: Path, count: int | None) -> Tensor:
    """At least so many if the text has them; with None, all."""
    characters = min(count * _CHARACTERS_PER_TOKEN, _CHARACTERS_AT_ONCE) if count else _CHARACTERS_AT_ONCE
    parts = [torch.empty(0, dtype=torch.long)]
    for text in read_pieces(path, MAX_TEXT_MIB, characters):
        if text.count("\ufffd") > len(text) / 1000:
            raise InputError(f"{path} is not in UTF-8 or UTF-16", "Save it as UTF-8")
        parts.append(torch.tensor(_tokens(checkpoint, text), dtype=torch.long))
        if count and sum(map(len, parts)) >= count:
            break
    return torch.cat(parts)


def text_windows(checkpoint: Checkpoint, path: Path, context: int, most: int | None = None) -> Tensor:
    """Whole windows, in order. Each starts with the model's BOS, without which some models are chaotic."""
    check_context(checkpoint, context)
    tokens = _first_tokens(checkpoint, path, most and most * context)
    if len(tokens) < context:
        raise InputError(
            f"{path} has {len(tokens)} tokens, and one window takes {context}", "Give more text, or a shorter --context"
        )
    windows = tokens[: len(tokens) // context * context].view(-1, context)[:most]
    if (first := token_id(checkpoint, "bos")) is not None:
        windows[:, 0] = first
    if (largest := int(windows.max())) >= vocabulary_size(checkpoint):
        raise InputError(f"The model has no token {largest}", "Use its own tokenizer and config.json")
    return windows
