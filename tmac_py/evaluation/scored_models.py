"""What can be scored: a checkpoint, a GGUF that llama.cpp runs, or a model in memory. And the float model of each."""

from pathlib import Path
from typing import Any, TypeAlias

from torch import nn

from tmac_py.base.errors import InputError
from tmac_py.base.progress import note
from tmac_py.base.text import printable
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import vocabulary_size
from tmac_py.convert.options import PackOptions
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile
from tmac_py.model.argument import GgufFile, identify
from tmac_py.nn.gguf_checkpoint import GgufCheckpoint, is_readable
from tmac_py.nn.open_checkpoint import Rounded, checkpoint_of, float_checkpoint, open_checkpoint
from tmac_py.packing.runnable import loadable_model

Model: TypeAlias = str | Path | nn.Module
Subject: TypeAlias = Checkpoint | ModelFile | nn.Module

_ADDED_TOKENS = 256  # at most; EfficientQAT's Llama-2 has one more than its base
_GGUF_NAMES = {"hidden_size": "embedding_length", "intermediate_size": None, "num_hidden_layers": "block_count"}


def open_subject(
    model: Model, bits: int | None = None, group_size: int | None = None, rounding: str | None = None
) -> Subject:
    if isinstance(model, nn.Module):
        if bits or group_size:
            raise InputError("A model in memory is scored as it is", "Leave out bits and group_size")
        return model
    options = PackOptions(bits=bits, group_size=group_size, rounding=rounding)
    if not isinstance(found := identify(model), GgufFile) and rounding in (None, "search"):
        return checkpoint_of(found, bits, group_size)
    file = loadable_model(found, Kcfg.chosen(None), options)
    if is_readable(file):
        try:
            return GgufCheckpoint(file.path)  # in torch, the error of the kernels can be told apart
        except InputError as error:
            note(f"{printable(error.cause)}. It runs in llama.cpp instead.")
    return file


def is_float(subject: Subject) -> bool:
    return isinstance(subject, Checkpoint) and not subject


def _sizes(subject: Subject) -> dict[str, Any]:
    """None for one that is not known."""
    if isinstance(subject, ModelFile):
        sizes = {key: name and subject.setting(name) for key, name in _GGUF_NAMES.items()}
        return sizes | {"vocab_size": subject.vocabulary_size}
    if isinstance(subject, Checkpoint):
        return {key: subject.config.get(key) for key in _GGUF_NAMES} | {"vocab_size": vocabulary_size(subject)}
    return {key: getattr(getattr(subject, "config", None), key, None) for key in (*_GGUF_NAMES, "vocab_size")}


def check_related(subject: Subject, base: Subject) -> None:
    own, theirs = _sizes(subject), _sizes(base)
    for key in (key for key in own if own[key] and theirs[key]):
        if not 0 <= own[key] - theirs[key] <= (_ADDED_TOKENS if key == "vocab_size" else 0):
            raise InputError(f"The model and its base differ in {key}", "Give the model that it was quantized from")


def source_of(model: nn.Module) -> Checkpoint:
    """Where a model in memory was loaded from."""
    if not (name := getattr(model, "name_or_path", None)):
        raise InputError("The model does not say where it was loaded from", "Give its checkpoint as `base`")
    return open_checkpoint(name)


def _recorded_base(checkpoint: Checkpoint) -> Checkpoint | None:
    meta, reason = (checkpoint.settings or {}).get("meta"), "The model does not name its float model"
    if isinstance(meta, dict) and isinstance(name := meta.get("base_model"), str):
        try:
            return float_checkpoint(identify(name))
        except InputError as error:
            reason = f"Its float model cannot be used: {error.cause}"
    note(f"{printable(reason)}. Give --base to see the error of quantization too.")
    return None


def _usual_base(subject: Subject) -> Checkpoint | None:
    if isinstance(subject, ModelFile):
        note("A GGUF does not name its float model. Give --base to see its KL divergence too.")
        return None
    if isinstance(subject, nn.Module):
        return _recorded_base(source) if (source := source_of(subject)) else source
    if isinstance(subject, Rounded):
        return Checkpoint(subject.path)
    return _recorded_base(subject) if subject else None


def base_of(subject: Subject, base: Model | None) -> Subject | None:
    found = _usual_base(subject) if base is None else open_subject(base)
    if isinstance(found, Checkpoint) and found:
        raise InputError(f"{base} is already quantized", "Give the float model")
    if found is not None:
        check_related(subject, found)
    return found


def reader_for(subject: Subject, base: Subject | None) -> Checkpoint | ModelFile:
    """Whose tokenizer reads the text. A checkpoint's spares a GGUF the build of llama.cpp."""
    stored = [x for x in (subject, base) if isinstance(x, Checkpoint | ModelFile)]
    if not stored:
        assert isinstance(subject, nn.Module)
        return source_of(subject)
    return min(stored, key=lambda x: isinstance(x, GgufCheckpoint | ModelFile))
