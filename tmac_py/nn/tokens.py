"""Text as windows of tokens."""

import subprocess
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_pieces
from tmac_py.base.text import printable
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import vocabulary_size
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_build.programs import host_program
from tmac_py.nn.gguf_checkpoint import GgufCheckpoint

MAX_TEXT_MIB = 64
_CHARACTERS_AT_ONCE = 4 << 20  # a tokenizer needs over 100 bytes of memory for each
_CHARACTERS_PER_TOKEN = 32  # more than any text has


def tokens_of(checkpoint: Checkpoint | ModelFile, text: str) -> list[int]:
    """A GGUF's tokenizer is more than its vocabulary, and only llama.cpp knows the rest."""
    if not isinstance(checkpoint, GgufCheckpoint | ModelFile):
        return list(checkpoint.tokenizer(text, add_special_tokens=False, verbose=False).input_ids)
    path = checkpoint.file.path if isinstance(checkpoint, GgufCheckpoint) else checkpoint.path
    result = subprocess.run([host_program("tmac-tokenize"), path], input=text.encode(), capture_output=True)
    if result.returncode:
        said = printable(result.stderr.decode(errors="replace").strip()[-300:])
        raise InputError(f"llama.cpp cannot use the tokenizer of {path} ({said})", "Pack it again")
    return list(map(int, result.stdout.split()))


def _setting(checkpoint: Checkpoint | ModelFile, name: str, gguf_key: str) -> Any:
    if isinstance(checkpoint, Checkpoint):
        return checkpoint.config.get(name)
    return checkpoint.container.get(gguf_key.format(checkpoint.container.get("general.architecture")))


def token_id(checkpoint: Checkpoint | ModelFile, role: str) -> int | None:
    stated = _setting(checkpoint, f"{role}_token_id", f"tokenizer.ggml.{role}_token_id")
    first = stated[0] if isinstance(stated, list) and stated else stated
    return first if isinstance(first, int) and first >= 0 else None


def check_context(checkpoint: Checkpoint | ModelFile, context: int) -> None:
    longest = _setting(checkpoint, "max_position_embeddings", "{}.context_length")
    if isinstance(longest := longest or _setting(checkpoint, "n_positions", ""), int) and context > longest:
        raise InputError(f"The model takes at most {longest} tokens, not {context}", "Use a shorter --context")


def _first_tokens(checkpoint: Checkpoint | ModelFile, path: Path, count: int | None) -> Tensor:
    """At least `count` tokens, if the text has them; with None, all."""
    characters = min(count * _CHARACTERS_PER_TOKEN, _CHARACTERS_AT_ONCE) if count else _CHARACTERS_AT_ONCE
    parts = [torch.empty(0, dtype=torch.long)]
    for text in read_pieces(path, MAX_TEXT_MIB, characters):
        if text.count("\ufffd") > len(text) / 1000:
            raise InputError(f"{path} is not in UTF-8 or UTF-16", "Save it as UTF-8")
        parts.append(torch.tensor(tokens_of(checkpoint, text), dtype=torch.long))
        if count and sum(map(len, parts)) >= count:
            break
    return torch.cat(parts)


def text_windows(checkpoint: Checkpoint | ModelFile, path: Path, context: int, most: int | None = None) -> Tensor:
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
    known = vocabulary_size(checkpoint) if isinstance(checkpoint, Checkpoint) else checkpoint.vocabulary_size
    if (largest := int(windows.max())) >= known:
        raise InputError(f"The model has no token {largest}", "Use its own tokenizer and config.json")
    return windows
