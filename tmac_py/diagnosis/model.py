"""The one verdict on a GGUF, which `inspect`, `doctor`, `validate` and every command that runs a model all give."""

import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tmac_py.base.digests import digest_code, remembered
from tmac_py.base.errors import InputError, TruncatedModelError
from tmac_py.base.holes import Extent, check_no_holes
from tmac_py.diagnosis.int_n import check_int_n_weights
from tmac_py.diagnosis.perplexity import check_fluent
from tmac_py.formats.container import REPACK, TensorInfo
from tmac_py.formats.ggml_types import BLOCKS, is_finite
from tmac_py.formats.gguf_kind import convertible_bytes, convertible_type
from tmac_py.formats.model_file import WITNESS_KEY, ModelFile
from tmac_py.intn.tensor import read_map

_BYTES_AT_ONCE = 1 << 24
_NOT_FINITE_FIX = (
    "Compare the file's SHA-256 with its source's. If they agree, its quantizer wrote them: use another file"
)


def _extents(model: ModelFile, info: TensorInfo, convertible: int | None) -> Iterator[Extent]:
    if not (layout := model.layouts.get(info.name)):
        size = convertible_bytes(info) if info.type_id == convertible else model.nbytes(info)
        yield Extent(info.name, info.offset, size, size // math.prod(info.shape[:-1]) if info.shape[1:] and size else 0)
        return
    codes, floats = layout.spec.code_bytes, layout.nbytes - layout.spec.code_bytes
    for start in range(info.offset, info.offset + model.nbytes(info), layout.nbytes):
        yield Extent(info.name, start, codes, layout.bm * layout.spec.cols // 8)
        yield Extent(info.name, start + codes, floats, floats * layout.bm // (layout.spec.rows * layout.spec.bits))


def _check_whole(model: ModelFile, file: Path, convertible: int | None) -> None:
    extents = [x for info in model.container.tensors if info.file == file for x in _extents(model, info, convertible)]
    if (end := max((x.end for x in extents), default=0)) > (size := file.stat().st_size):
        raise TruncatedModelError(f"{file} is truncated: it has {size:,} of {end:,} bytes", REPACK)
    check_no_holes(file, extents)


def _check_scales(model: ModelFile, info: TensorInfo) -> None:
    layout = model.layouts[info.name]
    for start in range(layout.spec.code_bytes, model.nbytes(info), layout.nbytes):
        tail = model.container.read(info, layout.nbytes - layout.spec.code_bytes, start)
        floats = tail[: layout.float_bytes]
        parts = [floats[:-4].view("<f2"), floats[-4:].view("<f4")] if layout.spec.levels else [floats.view("<f4")]
        if not all(np.isfinite(part).all() for part in parts):
            raise InputError(f"Some scales of {info.name} are infinite or NaN", "Copy the file again, or pack it again")
        if layout.inputs:
            read_map(tail, layout)


def _is_finite(model: ModelFile, info: TensorInfo) -> bool:
    size, block_bytes = model.nbytes(info), BLOCKS[info.type_id][1]
    step = _BYTES_AT_ONCE // block_bytes * block_bytes
    pieces = (model.container.read(info, min(step, size - start), start) for start in range(0, size, step))
    return all(is_finite(piece, info.type_id) for piece in pieces)


def _check_values(model: ModelFile, convertible: int | None) -> list[str]:
    """Returns the tensors whose NaN only some tokens would meet."""
    rarely_read = []
    for info in model.container.tensors:
        if info.name in model.layouts:
            _check_scales(model, info)
        elif model.type_name(info) != "INT_N" and info.type_id != convertible and not _is_finite(model, info):
            if model.is_read_by_every_token(info):
                raise InputError(f"Some values of {info.name} are infinite or NaN", _NOT_FINITE_FIX)
            rarely_read.append(info.name)
    return rarely_read


def _scan(model: ModelFile) -> list[str]:
    convertible = convertible_type(model.container)
    for file in model.files:
        _check_whole(model, file, convertible)
    rarely_read = _check_values(model, convertible)
    check_int_n_weights(model)
    return rarely_read


def _check_recorded_loss(model: ModelFile, name: object) -> None:
    try:
        loss = float(json.loads(model.container.get(WITNESS_KEY))["loss"])
    except (TypeError, ValueError, LookupError):  # it has no witness, or one that `validate` will refuse
        return
    check_fluent(model, name, loss)


def check_weights(model: ModelFile, name: object = None) -> list[str]:
    """Raises at a fault, and returns what the user should know of a file that runs. A large file is read only once.
    `name` is the model's, if its path is in the cache."""
    _check_recorded_loss(model, name or model.path)
    question = model.layouts, digest_code(__name__)
    found = json.loads(
        remembered(model.files, question, lambda: json.dumps(_scan(model)), f"Checking {model.path.name}")
    )
    remarks = [
        f"Some values of {tensor} are infinite or NaN, as a quantizer leaves them where its text never reached. The "
        "model runs, and stops with an error if a token does reach them"
        for tensor in found
    ]
    if model.container.get("tokenizer.ggml.model") == "gpt2" and not model.container.get("tokenizer.ggml.pre"):
        remarks.append(
            "The file names no pre-tokenizer, so llama.cpp may split text otherwise than the model expects. Convert it "
            "again, or pass `-- --override-kv tokenizer.ggml.pre=str:NAME`"
        )
    return remarks


def judge_weights(model: ModelFile) -> None:
    """The same, with those remarks as warnings."""
    for remark in check_weights(model):
        warnings.warn(f"{remark}.", stacklevel=2)
