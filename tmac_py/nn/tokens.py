"""Text as windows of tokens."""

import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_text
from tmac_py.base.text import printable
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.llama.build import host_program
from tmac_py.nn.packed import Packed
from tmac_py.packing.architectures import vocabulary_size

MAX_TEXT_MIB = 64


def _tokenizer(checkpoint: Checkpoint) -> Any:
    missing = InputError(
        f"{checkpoint.folder} has no tokenizer that transformers can load", "Copy its files from the base model"
    )
    if not any((checkpoint.folder / name).is_file() for name in ("tokenizer.json", "tokenizer.model", "vocab.json")):
        raise missing
    try:
        return transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
    except Exception:  # each kind of tokenizer fails in its own way
        raise missing from None


def _tokens(checkpoint: Checkpoint, text: str) -> list[int]:
    """A GGUF's tokenizer is more than its vocabulary, and only llama.cpp knows the rest."""
    if not isinstance(checkpoint, Packed):
        return list(_tokenizer(checkpoint)(text, add_special_tokens=False, verbose=False).input_ids)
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


def text_windows(checkpoint: Checkpoint, path: Path, context: int) -> Tensor:
    """Every whole window, in order. Each starts with the model's BOS, without which some models are chaotic."""
    check_context(checkpoint, context)
    text = read_text(path, MAX_TEXT_MIB)
    if text.count("\ufffd") > len(text) / 1000:
        raise InputError(f"{path} is not in UTF-8 or UTF-16", "Save it as UTF-8")
    tokens = _tokens(checkpoint, text)
    if len(tokens) < context:
        raise InputError(
            f"{path} has {len(tokens)} tokens, and one window takes {context}", "Give more text, or a shorter --context"
        )
    windows = torch.tensor(tokens[: len(tokens) // context * context]).view(-1, context)
    if (first := token_id(checkpoint, "bos")) is not None:
        windows[:, 0] = first
    if (largest := int(windows.max())) >= vocabulary_size(checkpoint):
        raise InputError(f"The model has no token {largest}", "Use its own tokenizer and config.json")
    return windows
