"""Converts another GGUF's matrices: floats by rounding, and two forks' ternary types to INT_N without loss."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGUFValue, GGUFValueType

from tmac_py.base.errors import InputError
from tmac_py.convert.embedding_types import embedding_types
from tmac_py.convert.options import PackOptions
from tmac_py.convert.stock_types import ROWS_AT_ONCE, as_stock_type, block_types
from tmac_py.formats.container import Accept, Container, Metadata, PendingTensor, TensorInfo, stock_tensor
from tmac_py.formats.ggml_types import TYPE_IDS, file_type_metadata
from tmac_py.formats.gguf_kind import I2_S, PQ2_0_BYTES, PQ2_0_COLS, convertible_type
from tmac_py.formats.model_file import ACTIVATION_KEY, ModelFile, type_id, write_int_n
from tmac_py.intn.tensor import pack_weight
from tmac_py.values.layout import Layout, smallest_bm
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import Array, QuantizedWeight

_F32, _F16, _BF16, _Q2_0 = (TYPE_IDS[name] for name in ("F32", "F16", "BF16", "Q2_0"))
_SQUARED_RELU_BITNETS = ("bitnet-b1.58", "bitnet-25")
_LLAMA_3_TOKENS = 128256


@dataclass(frozen=True, slots=True)
class _Source:
    spec: WeightSpec
    load: Callable[[int], QuantizedWeight]
    """A matrix, by its place in the tensor."""


def _is_in_a_block(info: TensorInfo) -> bool:
    """Whether it is a matrix or a stack of experts there, which INT_N can hold at every width."""
    is_matrix = len(info.shape) == 2 or (len(info.shape) == 3 and "exps." in info.name)
    is_layer = info.name.startswith("blk.") and info.name.endswith(".weight") and "gate_inp" not in info.name
    return is_matrix and is_layer and not info.shape[-2] % smallest_bm(1) and not info.shape[-1] % 32


def _float_matrices(container: Container) -> list[TensorInfo]:
    """None unless all are floats. Beside 16-bit ones, a float32 matrix is one that must stay exact."""
    matrices = list(filter(_is_in_a_block, container.tensors))
    if any(info.type_id not in (_F32, _F16, _BF16) for info in matrices):
        return []
    return [info for info in matrices if info.type_id != _F32] or matrices


def needs_conversion(container: Container, options: PackOptions) -> bool:
    return convertible_type(container) is not None or bool(options.bits and _float_matrices(container))


def float_readers(container: Container) -> list[tuple[int, Callable[[slice], Array]]]:
    """The width of each matrix that --bits would round, and a reader of its rows."""
    return [(info.shape[-1], partial(container.read_floats, info)) for info in _float_matrices(container)]


def _i2_s(container: Container, info: TensorInfo, _: int) -> QuantizedWeight:
    """W = scale * (c - 1). Of each 128 weights, the one at 32j + p is at bit 6 - 2j of byte p. The scale follows."""
    data = container.read(info, math.prod(info.shape) // 4 + 4, 0)
    codes = data[:-4].reshape(-1, 1, 32) >> np.array([[6], [4], [2], [0]], np.uint8) & 3
    scales = np.full((info.shape[0], 1), -data[-4:].view("<f4")[0])
    return QuantizedWeight(3 - codes.reshape(info.shape), scales, None, 2)


def _pq2_0_blocks(container: Container, info: TensorInfo, first_row: int, rows: int) -> Array:
    """W = d * (c - 1). A block is a float16 d, and then four codes to a byte, as in Q2_0."""
    row_bytes = info.shape[-1] // PQ2_0_COLS * PQ2_0_BYTES
    return container.read(info, rows * row_bytes, first_row * row_bytes).reshape(rows, -1, PQ2_0_BYTES)


def _pq2_0(container: Container, info: TensorInfo, expert: int) -> QuantizedWeight:
    blocks = _pq2_0_blocks(container, info, expert * info.shape[-2], info.shape[-2])
    codes = blocks[..., 2:, None] >> np.array([0, 2, 4, 6], np.uint8) & 3
    return QuantizedWeight(3 - codes.reshape(info.shape[-2:]), -blocks[..., :2].copy().view("<f2")[..., 0], None, 2)


def _as_q2_0(container: Container, info: TensorInfo) -> Iterator[Array]:
    for start in range(0, rows := math.prod(info.shape[:-1]), ROWS_AT_ONCE):
        blocks = _pq2_0_blocks(container, info, start, min(ROWS_AT_ONCE, rows - start))
        yield np.concatenate([blocks[..., :18], blocks[..., :2], blocks[..., 18:]], axis=-1)


def _exact_sources(container: Container, foreign: int, options: PackOptions) -> dict[str, _Source]:
    if options.bits not in (None, 2) or options.group_size or options.rounding:
        raise InputError(f"{container.path} is already quantized", "Leave out --bits, --group-size and --rounding")
    size, load = (0, _i2_s) if foreign == I2_S else (PQ2_0_COLS, _pq2_0)
    return {
        info.name: _Source(
            WeightSpec(rows=info.shape[-2], cols=info.shape[-1], bits=2, group_size=size, zeros=False),
            partial(load, container, info),
        )
        for info in container.tensors
        if info.type_id == foreign and (foreign == I2_S or _is_in_a_block(info))
    }


def _rounded_sources(container: Container, bits: int, options: PackOptions) -> dict[str, _Source]:
    from tmac_py.convert.nearest import group_size_for, rounding_of

    matrices = _float_matrices(container)
    size = group_size_for(float_readers(container), bits, options.group_size)

    def load(info: TensorInfo, expert: int) -> QuantizedWeight:
        rows = slice(expert * info.shape[-2], (expert + 1) * info.shape[-2])
        return rounding_of(options.rounding)(container.read_floats(info, rows), bits, size)

    return {
        x.name: _Source(
            WeightSpec(rows=x.shape[-2], cols=x.shape[-1], bits=bits, group_size=size, zeros=True), partial(load, x)
        )
        for x in matrices
    }


def _metadata(container: Container) -> Metadata:
    """bitnet.cpp has names of its own for llama.cpp's `bitnet` with squared ReLU."""
    if (theirs := container.get("general.architecture")) not in _SQUARED_RELU_BITNETS:
        return container.metadata
    texts = {"general.architecture": "bitnet", ACTIVATION_KEY: "relu2"}
    if len(container.get("tokenizer.ggml.tokens", [])) == _LLAMA_3_TOKENS:  # Microsoft's file leaves this out
        texts["tokenizer.ggml.pre"] = container.get("tokenizer.ggml.pre", "llama-bpe")
    renamed = {key.replace(f"{theirs}.", "bitnet.", 1): value for key, value in container.metadata.items()}
    return renamed | {key: GGUFValue(text, GGUFValueType.STRING) for key, text in texts.items()}


def convert_gguf(container: Container, output: Path, options: PackOptions, accept: Accept | None = None) -> None:
    sources, blocks, bits = dict[str, _Source](), dict[str, int](), options.bits or 4
    if (foreign := convertible_type(container)) is not None:
        sources = _exact_sources(container, foreign, options)
    elif options.is_stock:
        blocks = block_types(bits, {info.name: info.shape[-1] for info in _float_matrices(container)})
    else:
        sources = _rounded_sources(container, bits, options)
    layouts = {name: Layout.default(source.spec) for name, source in sources.items()}
    embeddings = embedding_types(options, {info.name: info.shape for info in container.tensors})
    if foreign is not None and not (options.embedding_type or options.output_type):
        embeddings = {}  # without loss

    def pending(info: TensorInfo) -> PendingTensor:
        if layout := layouts.get(info.name):
            matrices = (pack_weight(sources[info.name].load(expert), layout) for expert in range(info.experts))
            return PendingTensor(info.name, info.shape, type_id(layout), info.experts * layout.nbytes, lambda: matrices)
        if info.type_id == foreign:
            return stock_tensor(info.name, info.shape, _Q2_0, partial(_as_q2_0, container, info))
        if (kind := (blocks | embeddings).get(info.name)) is not None and info.type_id in (_F32, _F16, _BF16):
            spans = (slice(at, at + ROWS_AT_ONCE) for at in range(0, math.prod(info.shape[:-1]), ROWS_AT_ONCE))
            pieces = (as_stock_type(container.read_floats(info, span), kind, info.name) for span in spans)
            return stock_tensor(info.name, info.shape, kind, lambda: pieces)
        return ModelFile(container, {}).unchanged(info)

    metadata = _metadata(container) | (file_type_metadata(blocks.values()) if blocks else {})
    write_int_n(output, metadata, list(map(pending, container.tensors)), layouts, accept, container.files)
