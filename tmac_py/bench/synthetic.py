"""Models of random weights, for speed alone: a preset as a Llama, and any model in a peer's type."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValue, GGUFValueType

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_file
from tmac_py.formats.container import PendingTensor, TensorInfo, stock_tensor, write_model
from tmac_py.formats.dequantized import write_stock
from tmac_py.formats.model_file import ModelFile, describing, open_model, type_id
from tmac_py.formats.stock import stock_bytes
from tmac_py.model.presets import presets
from tmac_py.values.layout import Layout
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import Array

# Where a block has its float16 factors. Any other bytes are valid, whatever they hold.
_FACTOR_OFFSETS = {"Q2_K": (80, 82), "Q3_K": (108,), "TQ2_0": (64,)}
_FACTOR = np.array([2.0**-10], "<f2").view(np.uint8)


def _random_bytes(count: int) -> Array:
    return np.random.default_rng(count).integers(0, 2**64, count // 8 + 1, np.uint64).view(np.uint8)[:count]


def _random_stock(name: str, shape: tuple[int, ...], kind: GGMLQuantizationType) -> PendingTensor:
    def pieces() -> list[Array]:
        blocks = _random_bytes(stock_bytes(shape, kind)).reshape(-1, GGML_QUANT_SIZES[kind][1])
        if kind == GGMLQuantizationType.F16:
            return [blocks.view("<u2") & 0x83FF | 0x2000]  # any sign and mantissa, at 2**-7
        for offset in _FACTOR_OFFSETS.get(kind.name, (0,)):
            blocks[:, offset : offset + 2] = _FACTOR
        return [blocks]

    return stock_tensor(name, shape, kind, pieces)


def _random_int_n(spec: WeightSpec) -> list[Array]:
    scale = spec.cols**-0.5 / 2**spec.bits
    floats = np.resize(np.repeat([scale, -scale / 2 if spec.zeros else scale], 8), spec.float_count)
    return [_random_bytes(spec.code_bytes), floats.astype("<f4")]


def _write_llama(sizes: dict[str, int], like: WeightSpec, output_type: GGMLQuantizationType, output: Path) -> None:
    width, ffn, kv_width = sizes["width"], sizes["ffn"], sizes["width"] // sizes["heads"] * sizes["kv_heads"]
    shapes = {"attn_q": (width, width), "attn_k": (kv_width, width), "attn_v": (kv_width, width)}
    shapes |= {
        "attn_output": (width, width),
        "ffn_gate": (ffn, width),
        "ffn_up": (ffn, width),
        "ffn_down": (width, ffn),
    }
    layouts = {
        f"blk.{block}.{name}.weight": Layout.default(replace(like, rows=rows, cols=cols))
        for block in range(sizes["blocks"])
        for name, (rows, cols) in shapes.items()
    }
    norms = ["output", *(f"blk.{block}.{name}" for block in range(sizes["blocks"]) for name in ("attn", "ffn"))]
    tensors = [
        _random_stock(f"{x}.weight", (sizes["vocabulary"], width), output_type) for x in ("token_embd", "output")
    ]
    tensors += [
        stock_tensor(f"{name}_norm.weight", (width,), GGMLQuantizationType.F32, lambda: [np.ones(width, "<f4")])
        for name in norms
    ]
    tensors += [
        PendingTensor(name, (x.spec.rows, x.spec.cols), type_id(x), x.nbytes, partial(_random_int_n, x.spec))
        for name, x in layouts.items()
    ]
    counts = {"block_count": sizes["blocks"], "embedding_length": width, "feed_forward_length": ffn}
    counts |= {"attention.head_count": sizes["heads"], "attention.head_count_kv": sizes["kv_heads"]}
    counts |= {"vocab_size": sizes["vocabulary"], "context_length": 4096}
    metadata = {f"llama.{key}": GGUFValue(value, GGUFValueType.UINT32) for key, value in counts.items()} | {
        "general.architecture": GGUFValue("llama", GGUFValueType.STRING),
        "tokenizer.ggml.model": GGUFValue("none", GGUFValueType.STRING),
        "llama.attention.layer_norm_rms_epsilon": GGUFValue(1e-5, GGUFValueType.FLOAT32),
    }
    write_model(output, describing(metadata, layouts), tensors, "Writing a random model")


def preset_model(name: str, like: WeightSpec, output_type: GGMLQuantizationType) -> ModelFile:
    sizes = presets()[name]["sizes"]
    key = digest(sizes, like, output_type, digest_code(__name__, libraries=("gguf", "numpy")))
    entry = cache.entry(f"models/random-{key}", lambda x: _write_llama(sizes, like, output_type, x / "model.gguf"))
    return open_model(entry / "model.gguf")


def peer_model(model: ModelFile, kind: GGMLQuantizationType) -> Path:
    """Each of the kernels' matrices becomes `kind`. All else stays as it is."""

    def random(info: TensorInfo) -> PendingTensor:
        return _random_stock(info.name, info.shape, kind)

    def make(folder: Path) -> None:
        write_stock(model, folder / "model.gguf", model.matrices, random, f"Writing a random {kind.name} model")

    key = digest(digest_file(model.path), kind, digest_code(__name__, libraries=("gguf", "numpy")))
    return cache.entry(f"models/peer-{key}", make) / "model.gguf"
