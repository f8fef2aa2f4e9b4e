"""Asks llama.cpp's converter for all that is not a matrix, and for each matrix's name and row order."""

import json
import math
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tmac_py.base.errors import InputError, ToolError
from tmac_py.base.files import read_json
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.container import Container, read_container
from tmac_py.packing.architectures import EMBEDDING, architecture_of, unusual_activation
from tmac_py.packing.layers import float_tensors
from tmac_py.values.weights import Array

_BITNET_NORMS = {"attn_sub_norm": "inner_attn_ln", "ffn_sub_norm": "ffn_layernorm"}  # the converter knows 1bitLLM's


@dataclass(frozen=True, slots=True)
class Placement:
    name: str
    order: list[int] | None
    """The checkpoint's row for each row in the file, unless they are the same."""


def _vectors(checkpoint: Checkpoint) -> dict[str, Array]:
    names = [name for name in float_tensors(checkpoint) if len(checkpoint.store.index[name].shape) < 2]
    vectors = {name: checkpoint.store.read(name).astype(np.float32) for name in names}
    for theirs, known in _BITNET_NORMS.items():
        vectors = {name.replace(theirs, known): vector for name, vector in vectors.items()}
    # Quantizers add all-zero biases to layers that have none; only Qwen2's graph expects any.
    expected = r"[qkv]_proj\.bias$" if architecture_of(checkpoint) == "Qwen2ForCausalLM" else "^$"
    return {n: v for n, v in vectors.items() if not n.endswith(".bias") or v.any() or re.search(expected, n)}


def _plain_copy(folder: Path, copy: Path) -> Path:
    """The converter takes only plain UTF-8, and a user may have saved the small JSON files in another way."""
    copy.mkdir()
    for file in folder.iterdir():
        if file.name.endswith("config.json") or file.name in ("added_tokens.json", "special_tokens_map.json"):
            (copy / file.name).write_text(json.dumps(read_json(file)))
        else:
            (copy / file.name).symlink_to(file.absolute())
    return copy


def convert(
    checkpoint: Checkpoint, matrices: dict[str, tuple[int, ...]], model_name: str, source: Path, scratch: Path
) -> tuple[Container, dict[str, Placement]]:
    """Matrices go by their modules' names. The container lies in `scratch`."""
    if not any((checkpoint.folder / name).is_file() for name in ("tokenizer.json", "tokenizer.model", "vocab.json")):
        raise InputError(
            f"{checkpoint.folder} has no tokenizer", "Copy tokenizer.json or tokenizer.model there from the base model"
        )
    request = {
        "activation": unusual_activation(checkpoint),
        "source": str(source),
        "folder": str(_plain_copy(checkpoint.folder, scratch / "checkpoint")),
        "name": model_name,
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
        raise InputError(
            f"Unsupported checkpoint: llama.cpp's converter stopped with {reply['error'].rstrip('.')}",
            "Check that config.json and the tokenizer files are the base model's, complete and unchanged",
        )
    return read_container(scratch / "rest.gguf"), {
        name: Placement(**value) for name, value in reply["matrices"].items()
    }
