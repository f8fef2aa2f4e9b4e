"""Asks llama.cpp's converter for the architecture's metadata and small tensors, and where each matrix goes."""

import json
import math
import re
import subprocess
import sys
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from tmac_py.base.errors import InputError, ToolError
from tmac_py.base.files import read_text
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import (
    BITNET_NORMS,
    architecture_of,
    embedding_module,
    has_own_output,
    output_module,
    unusual_activation,
    vocabulary_size,
)
from tmac_py.convert.matrices import Matrix, float_tensors, matrices_of
from tmac_py.convert.tensor_checks import check_finite
from tmac_py.formats.container import Container, read_container
from tmac_py.values.weights import Array


@dataclass(frozen=True, slots=True)
class Part:
    """Some rows of a matrix, in the order that the file has them."""

    matrix: Matrix
    rows: Array


@dataclass(frozen=True, slots=True)
class Placement:
    """How a tensor of the file is put together."""

    shape: tuple[int, ...]
    parts: list[Part]
    """In order, and none spans two experts."""
    columns: Array | None
    """The checkpoint's column for each of the file's, unless they are the same."""
    is_float32: bool

    @property
    def is_one_matrix(self) -> bool:
        """Whole, with at most its rows moved."""
        return len(self.parts) == 1 and self.columns is None and self.shape == self.parts[0].matrix.shape


@dataclass(frozen=True, slots=True)
class Converted:
    rest: Container
    placements: dict[str, Placement]
    matrices: dict[str, Matrix]
    """Those that are placed."""


def _small_tensors(checkpoint: Checkpoint, matrices: dict[str, Matrix], lost: Collection[str]) -> dict[str, Array]:
    placed = {matrix.tensor for matrix in matrices.values()} | {f"{output_module(checkpoint)}.weight"}
    names = [name for name in float_tensors(checkpoint) if name not in placed or name in lost]
    for name in names:
        check_finite(checkpoint, name)
    tensors = {name: checkpoint.store.read(name).astype(np.float32) for name in names}
    tensors |= {name: checkpoint[x].dequantize() for name in lost if (x := name.removesuffix(".weight")) in checkpoint}
    for theirs, known in BITNET_NORMS.items():
        tensors = {name.replace(theirs, known): values for name, values in tensors.items()}
    # Quantizers add all-zero biases to layers that have none; only Qwen2's graph expects any.
    expected = r"[qkv]_proj\.bias$" if architecture_of(checkpoint).startswith("Qwen2") else "^$"
    spurious = {f"{key}.bias" for key in (*checkpoint, *(key for key in matrices if key.endswith("_proj")))}
    return {n: x for n, x in tensors.items() if n not in spurious or x.any() or re.search(expected, n)}


def _plain_copy(checkpoint: Checkpoint, copy: Path) -> Path:
    """The converter takes only plain UTF-8, and a user may have saved the files in another way."""
    copy.mkdir()
    config = {key: value for key, value in checkpoint.whole_config.items() if key != "quantization_config"}
    (copy / "config.json").write_text(json.dumps(config))
    (copy / "generation_config.json").write_text(json.dumps(checkpoint.generation_config))
    if (card := checkpoint.folder / "README.md").is_file():  # for the licence and the base model
        (copy / card.name).write_text(read_text(card, 16), encoding="utf-8")
    if (rotation := checkpoint.folder / "hadamard_packing.json").is_file():
        raise InputError(
            f"Unsupported checkpoint: {rotation.name} says that it is rotated, which transformers cannot check",
            "Use the model's GGUF, which runs as it is",
        )
    checkpoint.tokenizer.backend_tokenizer.save(str(copy / "tokenizer.json"))
    return copy


def _run_script(script: Path, scratch: Path) -> subprocess.CompletedProcess[str]:
    # -P keeps the script's folder off the import path, and -B keeps bytecode out of a user's checkout.
    command = [sys.executable, "-P", "-B", "-X", "utf8", str(script), str(scratch)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


def _ask(request: dict[str, Any], small: dict[str, Array], scratch: Path, folder: Path) -> dict[str, Any]:
    (scratch / "request.json").write_text(json.dumps(request | {"small": list(small)}))
    for number, values in enumerate(small.values()):
        np.save(scratch / f"{number}.npy", values, allow_pickle=False)
    result = _run_script(Path(__file__).with_name("converter_process.py"), scratch)
    if result.returncode:
        raise ToolError(
            f"llama.cpp's converter ended with status {result.returncode}: {result.stderr.strip()[-400:]}",
            "Check the free memory and disk space, and try again",
        )
    reply: dict[str, Any] = json.loads((scratch / "reply.json").read_text())
    if "error" in reply:
        cause, fix = (text.replace(request["folder"], str(folder)).rstrip(".") for text in reply["error"])
        raise InputError(f"Unsupported checkpoint: {cause}", fix)
    return reply


def _placement(traced: dict[str, Any], matrices: list[Matrix], starts: Array) -> Placement:
    """The converter numbered the rows of all the matrices, one after another."""
    rows = np.concatenate([np.arange(first, first + count) for first, count in traced["runs"]])
    owners, shape = np.searchsorted(starts, rows, "right") - 1, tuple(traced["shape"])
    breaks = np.flatnonzero((np.diff(owners, prepend=-1) != 0) | (np.arange(len(rows)) % shape[-2] == 0))
    parts = [
        Part(matrices[owner], (own - starts[owner]).astype(np.int32))
        for owner, own in zip(owners[breaks], np.split(rows, breaks[1:]), strict=True)
    ]
    columns = traced["columns"] and np.array(traced["columns"])
    return Placement(shape, parts, columns, traced["is_float32"])


def _wanted(checkpoint: Checkpoint, transposed: Collection[str], lost: Collection[str]) -> dict[str, Matrix]:
    copy = None if has_own_output(checkpoint) else output_module(checkpoint)
    return {key: x for key, x in matrices_of(checkpoint, transposed).items() if key != copy and x.tensor not in lost}


def convert(checkpoint: Checkpoint, needs_pre_tokenizer: bool, source: Path, scratch: Path) -> Converted:
    """The container lies in `scratch`. The converter also knows the pre-tokenizers of many published vocabularies, and
    may be asked for one."""
    request = {
        "activation": unusual_activation(checkpoint),
        "source": str(source),
        "folder": str(_plain_copy(checkpoint, scratch / "checkpoint")),
        "needs_pre_tokenizer": needs_pre_tokenizer,
        "vocab_size": vocabulary_size(checkpoint),
        "quantized": [f"{module}.weight" for module in checkpoint],
    }
    lost = set[str]()
    while True:
        matrices = _wanted(checkpoint, (), lost)
        shapes = {x.tensor: [*([] if x.expert is None else [x.expert + 1]), *x.shape] for x in matrices.values()}
        request.setdefault("parameters", sum(map(math.prod, shapes.values())))
        reply = _ask(
            request | {"matrices": shapes}, _small_tensors(checkpoint, matrices, lost), scratch, checkpoint.folder
        )
        if "lost" not in reply:
            break
        lost.update(reply["lost"])
    if lost:
        warnings.warn(
            f"llama.cpp's converter does more than reorder {len(lost)} tensors, such as {min(lost)}. They are stored "
            "as floats, and run on ggml's kernels.",
            stacklevel=2,
        )
    matrices = _wanted(checkpoint, reply["transposed"], lost)
    starts = np.array([0, *accumulate(matrix.shape[0] for matrix in matrices.values())])
    placements = {
        name: _placement(traced, list(matrices.values()), starts) for name, traced in reply["tensors"].items()
    }
    if embedding := matrices.get(embedding_module(checkpoint)):  # tmac's vocabulary has its padding, which some cut off
        placements["token_embd.weight"] = Placement(
            embedding.shape, [Part(embedding, np.arange(embedding.shape[0]))], None, False
        )
    return Converted(read_container(scratch / "rest.gguf"), placements, matrices)
