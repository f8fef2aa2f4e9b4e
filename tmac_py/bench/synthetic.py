"""Models of random weights, for speed alone: a preset, and any model in a peer's type."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_file
from tmac_py.bench.architectures import architecture_of
from tmac_py.bench.gemma_architecture import Shapes
from tmac_py.bench.quant_mixes import MIXES, type_in_mix
from tmac_py.convert.embedding_types import default_type
from tmac_py.convert.options import PackOptions
from tmac_py.formats.container import PendingTensor, TensorInfo, stock_tensor, write_model
from tmac_py.formats.dequantized import write_stock
from tmac_py.formats.ggml_types import BLOCKS, SCALES_AT, TYPE_IDS, TYPE_NAMES, file_type_metadata, stock_bytes
from tmac_py.formats.model_file import ModelFile, describing, open_gguf, type_id
from tmac_py.model.presets import Preset, presets
from tmac_py.values.block_types import StockSpec
from tmac_py.values.layout import Layout
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import Array

# The ratio of a block's minimum to its scale that centres the weights on 0. Any other bytes are valid.
_MINIMUM_RATIOS = {"Q2_K": 1.5, "Q4_K": 7.5, "Q5_K": 15.5, "Q4_1": -7.5, "Q5_1": -15.5}
_EXPONENT_BYTES = {"MXFP4": (1, 118), "NVFP4": (4, 1)}  # how many a block begins with, and their value
_Choice = TypeVar("_Choice")


def _random_bytes(name: str, count: int) -> Array:
    words = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 2**64, count // 8 + 1, np.uint64)
    return words.view(np.uint8)[:count]


def _random_stock(name: str, shape: tuple[int, ...], kind: int) -> PendingTensor:
    def pieces() -> list[Array]:
        blocks = _random_bytes(name, stock_bytes(shape, kind)).reshape(-1, BLOCKS[kind][1])
        if TYPE_NAMES[kind] == "F16":
            return [blocks.view("<u2") & 0x83FF | 0x2000]  # any sign and mantissa, at 2**-7
        if TYPE_NAMES[kind] == "BF16":
            return [blocks.view("<u2") & 0x807F | 0x3C00]
        if TYPE_NAMES[kind] in _EXPONENT_BYTES:
            count, exponent = _EXPONENT_BYTES[TYPE_NAMES[kind]]
            blocks[:, :count] = exponent
            return [blocks]
        signs = _random_bytes(f"{name} signs", len(blocks)) & 0x80  # or all tokens would choose the same experts
        for index, offset in enumerate(SCALES_AT[TYPE_NAMES[kind]]):
            ratio = _MINIMUM_RATIOS[TYPE_NAMES[kind]] if index else 1
            blocks[:, offset : offset + 2] = np.array([ratio * 2.0**-10], "<f2").view(np.uint8)
            blocks[:, offset + 1] ^= signs
        return [blocks]

    return stock_tensor(name, shape, kind, pieces)


def _random_int_n(name: str, spec: WeightSpec, experts: int) -> list[Array]:
    scale = spec.cols**-0.5 / 2**spec.bits
    floats = np.resize(np.repeat([scale, -scale / 2 if spec.zeros else scale], 8), spec.float_count).astype("<f4")
    return [piece for x in range(experts) for piece in (_random_bytes(f"{name} {x}", spec.code_bytes), floats)]


def _floats(name: str, shape: tuple[int, ...]) -> list[Array]:
    if len(shape) == 1:
        return [np.full(shape, -1 if name.endswith("ssm_a") else 1, "<f4")]
    return [((_random_bytes(name, math.prod(shape)) - 127.5) / 2048).astype("<f4")]


def _float_tensors(shapes: Shapes) -> list[PendingTensor]:
    return [
        _random_stock(name, shape, TYPE_IDS["BF16"])
        if name == "per_layer_model_proj.weight"  # which llama-quantize leaves as the checkpoint has it
        else stock_tensor(name, shape, TYPE_IDS["F32"], partial(_floats, name, shape))
        for name, shape in shapes.items()
    ]


def _write_preset(preset: Preset, options: PackOptions, output: Path) -> None:
    architecture, layouts = architecture_of(presets()[preset.name]["sizes"]), {}
    tensors = _float_tensors(architecture.floats)
    for name, shape in architecture.matrices.items():
        if isinstance(spec := preset.spec(shape[-2], shape[-1], options.bits, options.group_size), StockSpec):
            tensors.append(_random_stock(name, shape, TYPE_IDS[spec.source.name]))
            continue
        layouts[name], experts = (layout := Layout.default(spec)), math.prod(shape[:-2])
        pieces = partial(_random_int_n, name, spec, experts)
        tensors.append(PendingTensor(name, shape, type_id(layout), experts * layout.nbytes, pieces))
    usual = default_type(architecture.embeddings["token_embd.weight"][1]) if layouts else tensors[-1].type_id
    kind = TYPE_IDS[options.output_type.upper()] if options.output_type else usual
    tensors = [*(_random_stock(name, shape, kind) for name, shape in architecture.embeddings.items()), *tensors]
    stock_metadata = architecture.metadata | file_type_metadata([usual])
    metadata = describing(architecture.metadata, layouts, tensors) if layouts else stock_metadata
    write_model(output, metadata, tensors, "Writing a random model")


def _write_mix(preset: Preset, mix: str, output: Path) -> None:
    architecture = architecture_of(sizes := presets()[preset.name]["sizes"])
    gates = {
        name: shape for name, shape in architecture.floats.items() if name.endswith(("alpha.weight", "beta.weight"))
    }
    tensors = _float_tensors({name: shape for name, shape in architecture.floats.items() if name not in gates})
    for name, shape in (architecture.embeddings | architecture.matrices | gates).items():
        kind = type_in_mix(mix, name, sizes)
        Preset(preset.name, kind).spec(*shape[-2:])  # fails if its blocks do not fit
        tensors.append(_random_stock(name, shape, TYPE_IDS[kind]))
    metadata = architecture.metadata | file_type_metadata([TYPE_IDS[MIXES[mix]]])
    write_model(output, metadata, tensors, "Writing a random model")


def _cached(write: Callable[[Preset, _Choice, Path], None], preset: Preset, choice: _Choice) -> ModelFile:
    key = digest(presets()[preset.name], preset, choice, digest_code(__name__, libraries=("gguf", "numpy")))
    return open_gguf(
        cache.entry(f"models/random-{key}", lambda x: write(preset, choice, x / "model.gguf")) / "model.gguf"
    )


def preset_model(preset: Preset, options: PackOptions) -> ModelFile:
    if (mix := presets()[preset.name].get("mix")) and not preset.stock_type and options == PackOptions():
        return mixed_model(preset, mix)
    return _cached(_write_preset, preset, options)


def mixed_model(preset: Preset, mix: str) -> ModelFile:
    """A random model with the types that llama-quantize would give the preset."""
    return _cached(_write_mix, preset, mix)


def peer_model(model: ModelFile, kind: int) -> ModelFile:
    """Each INT_N matrix becomes `kind`, or in a stock file each that the kernels read. All else stays as it is."""

    def random(info: TensorInfo) -> PendingTensor:
        return _random_stock(info.name, info.shape, kind)

    def make(folder: Path) -> None:
        doing = f"Writing a random {TYPE_NAMES[kind]} model"
        write_stock(model, folder / "model.gguf", model.layouts or model.matrices, random, doing)

    key = digest(digest_file(model.path), kind, digest_code(__name__, libraries=("gguf", "numpy")))
    return open_gguf(cache.entry(f"models/peer-{key}", make, sources=model.files) / "model.gguf")
