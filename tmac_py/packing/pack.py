"""Writes an INT_N GGUF, one tensor at a time."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType

from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.errors import InputError
from tmac_py.files import replacing
from tmac_py.intn.container import Metadata, PendingTensor, write_container
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.layout import Layout
from tmac_py.intn.model_file import ModelFile, describing, type_id
from tmac_py.intn.tensor import pack_weight
from tmac_py.llama.source import llama_source
from tmac_py.packing.converter import Placement, convert
from tmac_py.packing.layers import Layer, float_tensors, int_n_layers
from tmac_py.specs import WeightSpec
from tmac_py.weights import Array, QuantizedWeight

_ROWS_AT_ONCE = 4096  # of an embedding, which can be far larger than any other tensor


def _int_n_pieces(layer: Layer, order: list[int] | None, layout: Layout) -> list[Array]:
    weight = layer.load()
    if order:
        weight = QuantizedWeight(weight.codes[order], weight.scales[order], weight.zero_points[order], weight.bits)
    return [pack_weight(weight, layout)]


def _float16_pieces(checkpoint: Checkpoint, name: str, rows: int, order: list[int] | None) -> Iterator[Array]:
    module, step = name.removesuffix(".weight"), rows if order else _ROWS_AT_ONCE
    weight = checkpoint.get(module)
    for start in range(0, rows, step):
        part = slice(start, min(start + step, rows))
        if weight is None:
            values = checkpoint.store.read(name, part)
        else:
            values = QuantizedWeight(
                weight.codes[part], weight.scales[part], weight.zero_points[part], weight.bits
            ).dequantize()
        with np.errstate(over="ignore"):
            halves = values[order or slice(None)].astype(np.float16)
        if not np.isfinite(halves).all():
            raise InputError(
                f"{name} has values that are NaN or too large for float16", "Download the checkpoint again"
            )
        yield halves


def _write(output: Path, metadata: Metadata, tensors: list[PendingTensor], layouts: dict[str, Layout]) -> None:
    needed, free = sum(tensor.nbytes for tensor in tensors), shutil.disk_usage(output.parent).free
    if needed > free:
        raise InputError(f"{output} needs {needed >> 20} MiB, and its disk has {free >> 20} free", "Free some space")
    with replacing(output) as temporary:
        write_container(temporary, describing(metadata, layouts), tensors, "Packing")


def tiled(specs: list[WeightSpec], kcfg: Kcfg | None) -> dict[WeightSpec, Layout]:
    if kcfg is None:
        return {spec: Layout.default(spec) for spec in specs}
    kcfg.check_fits(specs)
    return {spec: replace(kcfg.layout_for(spec.rows, spec.cols, spec.bits), spec=spec) for spec in specs}


def pack_checkpoint(
    checkpoint: Checkpoint,
    output: Path,
    model_name: str,
    bits: int | None,
    group_size: int | None,
    kcfg: Kcfg | None,
    checkout: Path | None,
) -> None:
    layers = {f"{module}.weight": layer for module, layer in int_n_layers(checkpoint, bits, group_size).items()}
    layouts = tiled([layer.spec for layer in layers.values()], kcfg)
    stored = {name: checkpoint.store.index[name].shape for name in float_tensors(checkpoint)}
    shapes = {name: shape for name, shape in stored.items() if len(shape) > 1 and name not in layers}
    others = {f"{module}.weight": checkpoint.spec(module) for module in checkpoint if f"{module}.weight" not in layers}
    shapes |= {name: (s.rows, s.cols) for name, s in (others | {n: layer.spec for n, layer in layers.items()}).items()}

    def pending(name: str, place: Placement) -> PendingTensor:
        shape = shapes[name]
        if name in layers:
            layout = layouts[layers[name].spec]
            packed = partial(_int_n_pieces, layers[name], place.order, layout)
            return PendingTensor(place.name, shape, type_id(layout), layout.nbytes, packed)
        halves = partial(_float16_pieces, checkpoint, name, shape[0], place.order)
        return PendingTensor(place.name, shape, GGMLQuantizationType.F16, 2 * int(np.prod(shape)), halves)

    with tempfile.TemporaryDirectory(prefix="tmac-") as scratch:
        rest, places = convert(checkpoint, shapes, model_name, llama_source(checkout), Path(scratch))
        tensors = [ModelFile(rest, {}).unchanged(info) for info in rest.tensors]
        tensors += [pending(name, place) for name, place in places.items()]
        _write(output, rest.metadata, tensors, {places[n].name: layouts[layer.spec] for n, layer in layers.items()})


def add_metadata(model: ModelFile, output: Path) -> None:
    """Copies a file of T-MAC's, and records in it the layouts that only its kcfg knew."""
    _write(output, model.container.metadata, [model.unchanged(info) for info in model.container.tensors], model.layouts)
