"""Converts a checkpoint to the parts of an INT_N GGUF, which are written one tensor at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quantize

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.container import Metadata, PendingTensor, stock_tensor
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, type_id, write_int_n
from tmac_py.intn.tensor import pack_weight
from tmac_py.llama.source import llama_source
from tmac_py.packing.architectures import EMBEDDING, OUTPUT, has_own_output
from tmac_py.packing.converter import Placement, convert
from tmac_py.packing.layers import Layer, float_tensors, int_n_layers
from tmac_py.packing.options import PackOptions
from tmac_py.packing.positions import check_positions, position_metadata
from tmac_py.packing.vocabulary import PRE_TOKENIZER, vocabulary_metadata
from tmac_py.values.layout import Layout
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import Array, rows_of

_ROWS_AT_ONCE = 4096  # of an embedding, which can be far larger than any other tensor


def _int_n_pieces(layer: Layer, order: list[int] | None, layout: Layout) -> list[Array]:
    weight = layer.load()
    return [pack_weight(rows_of(weight, order) if order else weight, layout)]


def _stock_pieces(
    checkpoint: Checkpoint, module: str, rows: int, order: list[int] | None, kind: GGMLQuantizationType
) -> Iterator[Array]:
    weight, step = checkpoint.get(module), rows if order else _ROWS_AT_ONCE
    for start in range(0, rows, step):
        part = slice(start, min(start + step, rows))
        values = rows_of(weight, part).dequantize() if weight else checkpoint.store.read(f"{module}.weight", part)
        with np.errstate(over="ignore"):
            halves = values[order or slice(None)].astype(np.float16)
        if not np.isfinite(halves).all():
            raise InputError(
                f"{module} has values that are NaN or too large for float16", "Download the checkpoint again"
            )
        yield quantize(halves, kind)


def _stock_types(options: PackOptions, shapes: dict[str, tuple[int, ...]]) -> dict[str, GGMLQuantizationType]:
    names = {EMBEDDING: options.embedding_type, OUTPUT: options.output_type}
    if OUTPUT not in shapes:
        if len(chosen := set(filter(None, names.values()))) > 1:
            raise InputError(
                "This model's embedding is also its output layer", "Give one of --output-type and --embedding-type"
            )
        names = {EMBEDDING: min(chosen, default=None)}
    kinds = {module: GGMLQuantizationType[name.upper()] for module, name in names.items() if name}
    for module, kind in kinds.items():
        if shapes[module][1] % GGML_QUANT_SIZES[kind][0]:
            raise InputError(f"{module} has {shapes[module][1]} columns, which {kind.name} cannot split", "Use f16")
    return kinds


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


@contextmanager
def converted(
    checkpoint: Checkpoint, model_name: str, options: PackOptions, kcfg: Kcfg | None, checkout: Path | None
) -> Iterator[Conversion]:
    """Its tensors can be read until the block ends."""
    layers = int_n_layers(checkpoint, options)
    check_positions(checkpoint)
    tilings = tiled((layer.spec for layer in layers.values()), kcfg)
    layouts = {module: replace(tilings[layer.spec], inputs=layer.inputs) for module, layer in layers.items()}
    stored = {name.removesuffix(".weight"): checkpoint.store.index[name].shape for name in float_tensors(checkpoint)}
    shapes: dict[str, tuple[int, ...]] = {module: shape for module, shape in stored.items() if len(shape) == 2}
    shapes |= {module: ((x := checkpoint.info(module)).rows, x.cols) for module in checkpoint if module not in layers}
    shapes |= {module: layer.shape for module, layer in layers.items()}
    if not has_own_output(checkpoint):
        shapes.pop(OUTPUT, None)
    kinds = _stock_types(options, shapes)
    vocabulary = vocabulary_metadata(checkpoint, shapes[EMBEDDING][0], model_name)

    def pending(module: str, place: Placement) -> PendingTensor:
        shape, kind = shapes[module], kinds.get(module, GGMLQuantizationType.F16)
        if layout := layouts.get(module):
            packed = partial(_int_n_pieces, layers[module], place.order, layout)
            return PendingTensor(place.name, shape, type_id(layout), layout.nbytes, packed)
        return stock_tensor(
            place.name, shape, kind, partial(_stock_pieces, checkpoint, module, shape[0], place.order, kind)
        )

    with tempfile.TemporaryDirectory(prefix="tmac-") as scratch:
        rest, places = convert(
            checkpoint, shapes, PRE_TOKENIZER not in vocabulary, llama_source(checkout), Path(scratch)
        )
        tensors = [ModelFile(rest, {}).unchanged(info) for info in rest.tensors]
        tensors += [pending(module, place) for module, place in places.items()]
        metadata = rest.metadata | vocabulary | position_metadata(checkpoint, rest)
        yield Conversion(metadata, tensors, {places[module].name: x for module, x in layouts.items()})


def add_metadata(model: ModelFile, output: Path) -> None:
    """Copies a file of T-MAC's, and records in it the layouts that only its kcfg knew."""
    write_int_n(output, model.container.metadata, list(map(model.unchanged, model.container.tensors)), model.layouts)
