"""The GGUF of a float model: which layers each of its tensors is made of, and writing it once those are rounded."""

import functools
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import check_complete
from tmac_py.convert.assembly import stock_pieces
from tmac_py.convert.converter import Part, Placement
from tmac_py.convert.embedding_types import EMBEDDING_TENSORS
from tmac_py.convert.from_checkpoint import converted_around
from tmac_py.convert.matrices import Matrix, key_of
from tmac_py.formats.block_weight import BlockType, BlockWeight
from tmac_py.formats.container import Accept, Metadata, PendingTensor, stock_tensor, write_container, write_model
from tmac_py.formats.ggml_types import BY_TMAC, TYPE_IDS, file_type_metadata, stock_bytes
from tmac_py.nn.gguf_checkpoint import GgufCheckpoint
from tmac_py.packing.pack import accept_file
from tmac_py.quantizers.file_types import TensorGroup
from tmac_py.quantizers.widths import ModelLayers
from tmac_py.values.weights import Array
from tmac_py.witness import probes
from tmac_py.witness.record import Witness
from tmac_py.witness.recording import FileContents, make_witness

_ENTRY_BYTES = 64  # at most, of a tensor's entry in the header beside its name, and then again of its padding
_PREDICTION_BYTES = 48 << 10  # at most, of a witness beside its probes

Load = Callable[[str], BlockWeight]


class StockFile:
    def __init__(
        self,
        checkpoint: Checkpoint,
        layers: ModelLayers,
        metadata: Metadata,
        small: list[PendingTensor],
        placements: dict[str, Placement],
    ) -> None:
        self._checkpoint, self._small, self._placements = checkpoint, small, placements
        self._metadata = metadata | BY_TMAC
        heights = {part.matrix.key: part.matrix.shape[0] for place in placements.values() for part in place.parts}
        self._locations: dict[str, tuple[str, slice]] = {}
        """For each of the checkpoint's matrices, its layer and its rows there."""
        for layer, keys in layers.matrices.items():
            ends = np.cumsum([heights.get(key, 0) for key in keys]).tolist()
            for key, end in zip(keys, ends, strict=True) if heights.keys() >= set(keys) else ():
                self._locations[key] = layer, slice(end - heights[key], end)
        self.groups = self._groups()

    def _layers_of(self, place: Placement) -> list[str]:
        locations = [self._locations.get(part.matrix.key) for part in place.parts]
        return list(dict.fromkeys(location[0] for location in locations if location)) if all(locations) else []

    def _groups(self) -> list[TensorGroup]:
        groups: list[TensorGroup] = []
        for name, place in self._placements.items():
            if (
                place.is_float32
                or place.shape[-1] % 32
                or not ((layers := self._layers_of(place)) or name in EMBEDDING_TENSORS)
            ):
                continue
            joined = [group for group in groups if not set(layers).isdisjoint(group.layers)]
            tensors = (*(x for group in joined for x in group.tensors), name)
            layers = list(dict.fromkeys([*(x for group in joined for x in group.layers), *layers]))
            weights = sum(group.weights for group in joined) + math.prod(place.shape)
            groups = [group for group in groups if group not in joined]
            groups.append(TensorGroup(tensors, tuple(layers), place.shape[-1], weights, name in EMBEDDING_TENSORS))
        return groups

    @property
    def column_orders(self) -> dict[str, Array]:
        """For layers whose columns the converter permutes: rounding must group the columns as the file does."""
        places = (place for place in self._placements.values() if place.columns is not None)
        return {layer: np.asarray(place.columns) for place in places for layer in self._layers_of(place)}

    def _float_type(self, name: str) -> int:
        return TYPE_IDS["F32" if self._placements[name].is_float32 else "F16"]

    def other_bytes(self) -> int:
        """An upper bound on the bytes of all but the tensor groups."""
        with tempfile.NamedTemporaryFile() as header:
            write_container(Path(header.name), self._metadata, [], "Measuring the header")
            total = Path(header.name).stat().st_size
        if not isinstance(self._checkpoint, GgufCheckpoint):
            tokenizer = self._checkpoint.tokenizer
            asked = probes.probes_of(tokenizer, len(tokenizer), probes.chat_of(tokenizer))
            total += _PREDICTION_BYTES + 2 * len(ascii(asked))
        names = [*self._placements, *(tensor.name for tensor in self._small)]
        floats = self._placements.keys() - {name for group in self.groups for name in group.tensors}
        total += sum(stock_bytes(self._placements[name].shape, self._float_type(name)) for name in floats)
        return total + sum(tensor.nbytes for tensor in self._small) + sum(len(x) + 2 * _ENTRY_BYTES for x in names)

    def _pieces(self, place: Placement, load: Load) -> Iterator[Array]:
        for part in place.parts:
            layer, rows = self._locations[part.matrix.key]
            yield load(layer).take_rows(rows).take_rows(part.rows).encode()

    def _witness(self, types: Mapping[str, int], quantized: set[str], load: Load) -> Witness:
        """Runs the rounded weights in transformers, independently of their encoding and their places in the file."""

        def matrix(key: str, columns: Array | None) -> Array:
            layer, rows = self._locations[key]
            values = load(layer).take_rows(rows).dequantize()
            return values if columns is None else values[:, np.argsort(columns)]

        placed = [(name, x.columns, part.matrix) for name, x in self._placements.items() for part in x.parts]
        weights = {x.key: partial(matrix, x.key, columns) for name, columns, x in placed if name in quantized}
        contents = FileContents.of(self._metadata, types, self._placements, types.keys() - quantized, quantized=weights)
        return replace(make_witness(self._checkpoint, contents), fingerprints={})

    def write(self, output: Path, kinds: Mapping[TensorGroup, BlockType], load: Load, check: Accept | None) -> None:
        """With a `check`, a file made from a checkpoint is also compared with transformers, and stores that witness."""
        types = {name: self._float_type(name) for name in self._placements}
        types |= {name: kind.type_id for group, kind in kinds.items() for name in group.tensors}
        quantized = {name for group in kinds if group.layers for name in group.tensors}
        load, tensors = functools.lru_cache(1)(load), list(self._small)
        for name, place in self._placements.items():
            floats = partial(stock_pieces, self._checkpoint, place, types[name])
            pieces = partial(self._pieces, place, load) if name in quantized else floats
            tensors.append(stock_tensor(name, place.shape, types[name], pieces))
        witness = (
            self._witness(types, quantized, load)
            if check and not isinstance(self._checkpoint, GgufCheckpoint)
            else None
        )
        metadata = self._metadata | file_type_metadata(types[name] for name in sorted(quantized))
        metadata |= witness.as_metadata() if witness else {}

        def accept(path: Path) -> None:
            if check:
                check(path)
            if witness:
                accept_file(witness, output.name, None, True, path)

        write_model(output, metadata, tensors, "Writing", accept, self._checkpoint.weight_files)


def _of_gguf(model: GgufCheckpoint, layers: ModelLayers) -> StockFile:
    small, placements, container = [], {}, model.file.container
    stored_as = {info.name: name for name, info in model.store.infos.items()}
    for info in container.tensors:
        if key_of(name := stored_as.get(info.name, "")) not in layers.matrices:
            small.append(model.file.unchanged(info))
            continue
        rows, cols = info.shape
        part = Part(Matrix(name, None, (rows, cols)), np.argsort(np.arange(rows)[model.store.row_order(name)]))
        placements[info.name] = Placement(info.shape, [part], None, False)
    metadata = {key: value for key, value in container.metadata.items() if not key.startswith("tmac.")}
    return StockFile(model, layers, metadata, small, placements)


@contextmanager
def stock_file_of(checkpoint: Checkpoint, layers: ModelLayers, name: str) -> Iterator[StockFile]:
    if isinstance(checkpoint, GgufCheckpoint):
        yield _of_gguf(checkpoint, layers)
        return
    check_complete(checkpoint)
    with converted_around(checkpoint, name, None) as (found, metadata, small):
        yield StockFile(checkpoint, layers, metadata, small, found.placements)
