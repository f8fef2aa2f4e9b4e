"""Asks llama.cpp's converter for the architecture's metadata and vectors, and each matrix's name and row order."""

import json
import math
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tmac_py.base.errors import InputError, ToolError
from tmac_py.base.files import read_text
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.container import Container, read_container
from tmac_py.packing.architectures import EMBEDDING, architecture_of, unusual_activation
from tmac_py.packing.layers import float_tensors
from tmac_py.packing.soundness import check_finite
from tmac_py.values.weights import Array

_BITNET_NORMS = {"attn_sub_norm": "inner_attn_ln", "ffn_sub_norm": "ffn_layernorm"}  # the converter knows 1bitLLM's


@dataclass(frozen=True, slots=True)
class Placement:
    name: str
    order: list[int] | None
    """The checkpoint's row for each row in the file, unless they are the same."""


def _vectors(checkpoint: Checkpoint) -> dict[str, Array]:
    names = [name for name in float_tensors(checkpoint) if len(checkpoint.store.index[name].shape) < 2]
    for name in names:
        check_finite(checkpoint, name)
    vectors = {name: checkpoint.store.read(name).astype(np.float32) for name in names}
    for theirs, known in _BITNET_NORMS.items():
        vectors = {name.replace(theirs, known): vector for name, vector in vectors.items()}
    # Quantizers add all-zero biases to layers that have none; only Qwen2's graph expects any.
    expected = r"[qkv]_proj\.bias$" if architecture_of(checkpoint) == "Qwen2ForCausalLM" else "^$"
    return {n: v for n, v in vectors.items() if not n.endswith(".bias") or v.any() or re.search(expected, n)}


def _plain_copy(checkpoint: Checkpoint, copy: Path, with_tokenizer: bool) -> Path:
    """The converter takes only plain UTF-8, and a user may have saved the files in another way."""
    copy.mkdir()
    (copy / "config.json").write_text(json.dumps(checkpoint.config))
    (copy / "generation_config.json").write_text(json.dumps(checkpoint.generation_config))
    if (card := checkpoint.folder / "README.md").is_file():  # for the licence and the base model
        (copy / card.name).write_text(read_text(card, 16), encoding="utf-8")
    if with_tokenizer:
        checkpoint.tokenizer.backend_tokenizer.save(str(copy / "tokenizer.json"))
    return copy


def convert(
    checkpoint: Checkpoint, matrices: dict[str, tuple[int, ...]], needs_pre_tokenizer: bool, source: Path, scratch: Path
) -> tuple[Container, dict[str, Placement]]:
    """Matrices go by their modules' names. The container lies in `scratch`. The converter also knows the pre-tokenizers
    of many published vocabularies, and may be asked for one."""
    folder = _plain_copy(checkpoint, scratch / "checkpoint", needs_pre_tokenizer)
    request = {
        "activation": unusual_activation(checkpoint),
        "source": str(source),
        "folder": str(folder),
        "architecture": architecture_of(checkpoint),
        "vocab_size": matrices[EMBEDDING][0],
        "matrices": {name: shape[0] for name, shape in matrices.items()},
        "parameters": sum(map(math.prod, matrices.values())),
    }
    (scratch / "request.json").write_text(json.dumps(request))
    np.savez(scratch / "vectors.npz", allow_pickle=False, **_vectors(checkpoint))
    script = Path(__file__).with_name("converter_process.py")
    # -P keeps the script's folder off the import path, and -B keeps bytecode out of a user's checkout.
    command = [sys.executable, "-P", "-B", "-X", "utf8", str(script), str(scratch)]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise ToolError(
            f"llama.cpp's converter ended with status {result.returncode}: {result.stderr.strip()[-400:]}",
            "Check the free memory and disk space, and try again",
        )
    reply = json.loads((scratch / "reply.json").read_text())
    if "error" in reply:
        cause, fix = (text.replace(str(folder), str(checkpoint.folder)).rstrip(".") for text in reply["error"])
        raise InputError(f"Unsupported checkpoint: {cause}", fix)
    return read_container(scratch / "rest.gguf"), {
        name: Placement(**value) for name, value in reply["matrices"].items()
    }
