"""The files of a comparison: their labels and their makers, their reference, and whether all are of one model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.base.text import printable
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import vocabulary_size
from tmac_py.convert.options import PackOptions
from tmac_py.evaluation.scored_models import base_of, check_related
from tmac_py.formats.ggml_types import QUANTIZED_BY
from tmac_py.formats.gguf_kind import check_generates
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import WITNESS_KEY, ModelFile, open_gguf
from tmac_py.llama_run.llama_quantize import float16_file
from tmac_py.model.argument import GgufFile, Model
from tmac_py.packing.runnable import loadable_model

Source: TypeAlias = Checkpoint | ModelFile
"""A model as it was given. Of a GGUF, only the header has been read."""

TMAC, LLAMA_QUANTIZE = "tmac", "llama-quantize"
_FLOATS = {"F32", "F16", "BF16"}
_ONE_MODEL = "Give only files that were quantized from one model"


@dataclass(frozen=True, slots=True)
class Reference:
    model: Source
    """A float checkpoint, which runs in torch, or a GGUF, which runs as the files do."""
    name: str
    why: str = ""
    """Follows the name, if the user did not choose it."""

    def is_file(self, file: ModelFile) -> bool:
        return isinstance(self.model, ModelFile) and self.model.path.samefile(file.path)


def _parts(argument: str) -> tuple[str, ...]:
    """A link to a file keeps its own name, as in the hub's cache only the link has one."""
    if (path := Path(argument).expanduser()).is_file():
        return (*path.parent.resolve().parts, path.name)
    return path.resolve().parts if path.is_dir() else (argument,)


def labelled(models: Sequence[Model]) -> dict[str, Model]:
    """By their names, with as many folders as tell them apart. A hub id is its own label."""
    parts: dict[Model, tuple[str, ...]] = {}
    for model in models:
        if any(model.path.samefile(earlier.path) for earlier in parts):
            warnings.warn(f"{printable(model.argument)} is given twice, and has one row.", stacklevel=2)
        else:
            parts[model] = _parts(model.argument)

    def label(own: tuple[str, ...]) -> str:
        endings = (own[-count:] for count in range(1, len(own)))
        unique = (x for x in endings if sum(other[-len(x) :] == x for other in parts.values()) == 1)
        return str(Path(*next(unique, own)))

    return {label(own): model for model, own in parts.items()}


def open_source(model: Model) -> Source:
    if not isinstance(model, GgufFile):
        return model.checkpoint
    check_generates(model.container)
    return ModelFile(model.container, {})


def is_float(source: Source) -> bool:
    if isinstance(source, Checkpoint):
        return not source
    return all(source.type_name(info) in _FLOATS for info in source.multiplied)


def token_count(source: Source) -> int:
    return vocabulary_size(source) if isinstance(source, Checkpoint) else source.vocabulary_size


def file_of(model: Model, kcfg: Kcfg | None) -> ModelFile:
    """The GGUF that would ship. As in `tmac run`, a kcfg's tilings count only for a file that lacks its own."""
    if not isinstance(model, GgufFile) and is_float(model.checkpoint):
        return open_gguf(float16_file(model.checkpoint))
    return loadable_model(model, kcfg if model.needs_tilings else None, PackOptions())


def size_mib(file: ModelFile) -> float:
    return sum(path.stat().st_size for path in file.files) / 2**20


def maker_of(file: ModelFile) -> str:
    """llama-quantize leaves no mark, so it is taken for the maker of any quantized file that names none."""
    if file.layouts or WITNESS_KEY in file.container.metadata:
        return TMAC
    return str(file.container.get(QUANTIZED_BY) or ("a converter" if is_float(file) else LLAMA_QUANTIZE))


def recorded_base(sources: Mapping[str, Source]) -> Checkpoint | None:
    """The float model that `tmac quantize` recorded in the checkpoints among them."""
    recorded = {label: base_of(x, None) for label, x in sources.items() if isinstance(x, Checkpoint)}
    bases = {label: base for label, base in recorded.items() if isinstance(base, Checkpoint)}
    labels = list({base.content_digest(): label for label, base in bases.items()}.values())
    if len(labels) > 1:
        raise InputError(printable(f"{labels[0]} and {labels[1]} were quantized from different models"), _ONE_MODEL)
    return bases[labels[0]] if labels else None


def check_sizes(sources: Mapping[str, Source], reference: Source, name: str) -> None:
    for label, source in sources.items():
        try:
            check_related(source, reference)
        except InputError as error:
            cause = f"{label} is of another model than {name}. {error.cause}"
            raise InputError(printable(cause), _ONE_MODEL) from None


def _spellings(source: Source, ids: list[int]) -> list[str]:
    if isinstance(source, Checkpoint):
        texts = source.tokenizer.convert_ids_to_tokens(ids)
    else:
        tokens = source.container.get("tokenizer.ggml.tokens", [])
        texts = [tokens[x].decode(errors="replace") if x < len(tokens) else None for x in ids]
    return [str(text).replace("\u2581", " ") for text in texts]  # converters spell added tokens' spaces either way


def check_vocabularies(sources: Mapping[str, Source], reference: Source, name: str, windows: Tensor) -> None:
    """Only the text's own tokens count, as converters name unused ones as they like."""
    expected = _spellings(reference, ids := sorted(set(windows[:, 1:].flatten().tolist())))
    for label, source in sources.items():
        for token, own, theirs in zip(ids, _spellings(source, ids), expected, strict=True):
            if own != theirs:
                cause = f"{label} and {name} have different vocabularies: token {token} is {own!r} and {theirs!r}"
                raise InputError(printable(cause), _ONE_MODEL)
