"""The witness for a checkpoint's conversion: for the file about to be written, or for one packed without a witness."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.from_checkpoint import Conversion, converted
from tmac_py.convert.matrices import matrices_of
from tmac_py.convert.options import PackOptions
from tmac_py.formats.container import TensorInfo
from tmac_py.formats.ggml_types import QUANTIZED_BY
from tmac_py.formats.model_file import WITNESS_KEY, ModelFile
from tmac_py.intn.tensor import unpack_weight
from tmac_py.values.weights import Array
from tmac_py.witness.record import Witness


def _rows_of(model: ModelFile, info: TensorInfo, numbers: Sequence[int]) -> Array:
    blocks = np.memmap(info.file, np.uint8, "r", info.offset, model.nbytes(info)).reshape(info.shape[0], -1)
    return np.asarray(blocks.take(list(numbers), axis=0, mode="clip"))


def witness_of_conversion(checkpoint: Checkpoint, conversion: Conversion, model: ModelFile | None = None) -> Witness:
    """For the file `model`, or else for the one that the conversion is about to write."""
    from tmac_py.witness.recording import FileContents, make_witness  # with torch, which takes seconds to import

    metadata = model.container.metadata if model else conversion.metadata
    types = {x.name: x.type_id for x in (model.container.tensors if model else conversion.tensors)}
    readers = {x.name: partial(_rows_of, model, x) for x in model.container.tensors} if model else {}
    placed = [(name, part.matrix) for name, place in conversion.placements.items() for part in place.parts]
    in_int_n = [matrix.key for name, matrix in placed if name in conversion.layouts]
    in_blocks = {
        matrix.key: (conversion.block_types[name], conversion.placements[name].columns)
        for name, matrix in placed
        if name in conversion.block_types
    }
    others = types.keys() - conversion.layouts.keys() - conversion.block_types.keys()
    contents = FileContents.of(
        metadata,
        types,
        conversion.placements,
        others,
        rounded={} if checkpoint else {key: conversion.layers[key].load for key in in_int_n},
        in_blocks=in_blocks,
        in_the_file={matrix.tensor: readers[name] for name, matrix in placed if name in others and name in readers},
    )
    witness = make_witness(checkpoint, contents)
    # A fingerprint survives only a change in the order of rows.
    whole = {place.parts[0].matrix.key for place in conversion.placements.values() if place.is_one_matrix}
    return replace(witness, fingerprints={key: x for key, x in witness.fingerprints.items() if key in whole})


def _rounding_of(model: ModelFile, source: Checkpoint) -> PackOptions:
    """The options that made this file from floats. Whole zero points come from BitDistiller's rounding, or from weights
    that lay on a grid already."""
    from tmac_py.convert.nearest import lies_on_grid

    info = next(info for info in model.container.tensors if info.name in model.layouts)
    weight = unpack_weight(next(model.read_matrices(info)), model.layouts[info.name])
    is_whole = abs(weight.zero_points - weight.zero_points.round()).max() < 0.02
    samples = (x.floats(source, slice(4)) for x in matrices_of(source).values() if x.shape[1] % weight.group_size == 0)
    is_theirs = is_whole and not any(lies_on_grid(x, weight.bits, weight.group_size) and x.any() for x in samples)
    return PackOptions(bits=weight.bits, group_size=weight.group_size, rounding="bitdistiller" if is_theirs else None)


def witness_for(model: ModelFile, source: Checkpoint, checkout: Path | None = None) -> Witness:
    if model.layouts:
        options = PackOptions() if source else _rounding_of(model, source)
    elif not source and WITNESS_KEY in model.container.metadata and model.container.get(QUANTIZED_BY) != "tmac":
        options = PackOptions(bits=min(spec.bits for spec in model.specs), rounding="stock")
    else:
        raise InputError(
            f"{model.path} has no INT_N tensors, so no checkpoint gives its weights exactly", "Leave out --source"
        )
    if "output.weight" not in model.layouts and not model.is_tied:
        options = replace(options, output_type="f16")  # whatever its type, a quantized one has not become INT_N
    with converted(source, model.path.stem, options, None, checkout) as conversion:
        return witness_of_conversion(source, conversion, model)
