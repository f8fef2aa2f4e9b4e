"""Converts a checkpoint to the parts of a GGUF, which are written one tensor at a time."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import vocabulary_size
from tmac_py.convert.assembly import int_n_pieces, int_n_spec, is_quantized, stock_pieces
from tmac_py.convert.converter import Converted, Placement, convert
from tmac_py.convert.embedding_types import embedding_types
from tmac_py.convert.layers import Layer, int_n_layers
from tmac_py.convert.options import PackOptions
from tmac_py.convert.rope_and_attention import check_positions, position_metadata
from tmac_py.convert.stock_types import block_types
from tmac_py.convert.vocabulary import PRE_TOKENIZER, vocabulary_metadata
from tmac_py.formats.container import Metadata, PendingTensor, stock_tensor
from tmac_py.formats.ggml_types import TYPE_IDS, file_type_metadata
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, type_id, write_int_n
from tmac_py.formats.rotation import rotation_metadata
from tmac_py.llama_build.source import llama_source
from tmac_py.values.layout import Layout
from tmac_py.values.rotation import Rotation
from tmac_py.values.specs import WeightSpec

_NEGLIGIBLE_WEIGHTS = 1 << 17  # such as the gates of linear attention


def tiled(specs: Iterable[WeightSpec], kcfg: Kcfg | None) -> dict[WeightSpec, Layout]:
    distinct = list(dict.fromkeys(specs))
    if kcfg is None or not kcfg.has_tilings:
        return {spec: Layout.default(spec) for spec in distinct}
    kcfg.check_fits(distinct)
    # A section describes one of the layers that share its shape; its tiling may not suit another's groups.
    stated = {spec: kcfg.layout_for(spec.rows, spec.cols, spec.bits) for spec in distinct}
    return {spec: layout if layout.spec == spec else Layout.default(spec) for spec, layout in stated.items()}


@dataclass(frozen=True, slots=True)
class Conversion:
    metadata: Metadata
    tensors: list[PendingTensor]
    layouts: dict[str, Layout]
    placements: dict[str, Placement]
    layers: dict[str, Layer]
    block_types: dict[str, int]
    """With `--rounding stock`, these take the place of the layouts."""


def _block_types(placements: dict[str, Placement], layers: dict[str, Layer], options: PackOptions) -> dict[str, int]:
    columns = {name: place.shape[-1] for name, place in placements.items() if is_quantized(place, layers)}
    return block_types(options.bits, columns) if options.is_stock and options.bits else {}


def _layouts(placements: dict[str, Placement], layers: dict[str, Layer], kcfg: Kcfg | None) -> dict[str, Layout]:
    specs = {name: found for name, place in placements.items() if (found := int_n_spec(place, layers))}
    if not specs:
        raise InputError(
            "Unsupported checkpoint: INT_N can hold none of its layers", "Use its GGUF, which runs as it is"
        )
    unfit = [
        name
        for name, place in placements.items()
        if name not in specs and not place.is_float32 and place.shape[-2] * place.shape[-1] > _NEGLIGIBLE_WEIGHTS
        if any(part.matrix.key in layers for part in place.parts)
    ]
    if unfit:
        warnings.warn(
            f"INT_N cannot hold {len(unfit)} tensors, such as {unfit[0]}: their rows fill no tile, or their parts are "
            "quantized differently. They are stored as float16, and run on ggml's kernels.",
            stacklevel=2,
        )
    tilings = tiled((spec for spec, _ in specs.values()), kcfg)
    return {name: replace(tilings[spec], inputs=inputs) for name, (spec, inputs) in specs.items()}


def _rotation_metadata(rotation: Rotation | None, placements: dict[str, Placement]) -> Metadata:
    if rotation is None:
        return {}
    names = [name for name, x in placements.items() if any(part.matrix.key in rotation.modules for part in x.parts)]
    for name, place in ((name, placements[name]) for name in names):
        if place.columns is not None or not all(part.matrix.key in rotation.modules for part in place.parts):
            raise InputError(
                f"Unsupported checkpoint: llama.cpp cannot rotate {name} as the checkpoint does",
                "Quantize it again without --rotate",
            )
    return rotation_metadata(replace(rotation, modules=frozenset(names)))


@contextmanager
def converted_around(
    checkpoint: Checkpoint, model_name: str, checkout: Path | None
) -> Iterator[tuple[Converted, Metadata, list[PendingTensor]]]:
    """All of the file but its matrices: their places, the metadata, and the small tensors, which can be read until the
    block ends."""
    check_positions(checkpoint)
    vocabulary = vocabulary_metadata(checkpoint, vocabulary_size(checkpoint), model_name)
    with tempfile.TemporaryDirectory(prefix="tmac-") as scratch:
        found = convert(checkpoint, PRE_TOKENIZER not in vocabulary, llama_source(checkout), Path(scratch))
        metadata = found.rest.metadata | vocabulary | position_metadata(checkpoint, found.rest)
        yield found, metadata, [ModelFile(found.rest, {}).unchanged(info) for info in found.rest.tensors]


@contextmanager
def converted(
    checkpoint: Checkpoint, model_name: str, options: PackOptions, kcfg: Kcfg | None, checkout: Path | None
) -> Iterator[Conversion]:
    """Its tensors can be read until the block ends."""
    layers = int_n_layers(checkpoint, options)  # what is wrong shows now, and not after the converter has started

    def pending(name: str, place: Placement) -> PendingTensor:
        if layout := layouts.get(name):
            nbytes = layout.nbytes * (place.shape[0] if len(place.shape) > 2 else 1)
            return PendingTensor(
                name, place.shape, type_id(layout), nbytes, partial(int_n_pieces, place, layers, layout)
            )
        kind = (blocks | embeddings).get(name, TYPE_IDS["F32" if place.is_float32 else "F16"])
        return stock_tensor(name, place.shape, kind, partial(stock_pieces, checkpoint, place, kind))

    with converted_around(checkpoint, model_name, checkout) as (found, metadata, tensors):
        if any(matrix.is_transposed for matrix in found.matrices.values()):
            layers = int_n_layers(checkpoint, options, found.matrices)
        blocks = _block_types(found.placements, layers, options)
        layouts = {} if blocks else _layouts(found.placements, layers, kcfg)
        embeddings = embedding_types(options, {name: place.shape for name, place in found.placements.items()})
        tensors += [pending(name, place) for name, place in found.placements.items()]
        metadata |= _rotation_metadata(checkpoint.rotation, found.placements)
        metadata |= file_type_metadata(blocks.values()) if blocks else {}
        yield Conversion(metadata, tensors, layouts, found.placements, layers, blocks)


def add_metadata(model: ModelFile, output: Path) -> None:
    """Copies a file of T-MAC's, and records in it the layouts that only its kcfg knew."""
    tensors = list(map(model.unchanged, model.container.tensors))
    write_int_n(output, model.container.metadata, tensors, model.layouts, sources=model.files)
