"""An INT_N or a float GGUF, read as the checkpoint that transformers would run in the same way."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.hf_model import model_of_config
from tmac_py.checkpoints.layer_format import LayerInfo
from tmac_py.checkpoints.tensor_store import Stored, TensorStore
from tmac_py.formats.container import TensorInfo
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, open_gguf, open_model
from tmac_py.formats.rotation import rotation_in
from tmac_py.intn.tensor import unpack_weight
from tmac_py.values.weights import Array, QuantizedWeight, rows_of

_CLASSES = {"llama": "Llama", "qwen2": "Qwen2", "qwen3": "Qwen3", "phi3": "Phi3"}
_USE_CHECKPOINT = "Give the checkpoint that it was made from"


def _values(model: ModelFile, info: TensorInfo) -> Array:
    rows = model.read(info).reshape(*info.shape[:-1], -1)
    return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType(info.type_id)), np.float32)


def _rope(model: ModelFile, family: str) -> dict[str, Any]:
    def setting(name: str, default: Any = None) -> Any:
        return model.container.get(f"{family}.rope.{name}", default)

    rope = {"rope_type": "default", "rope_theta": setting("freq_base", 10000.0)}
    factors = {x.name: _values(model, x).tolist() for x in model.container.tensors if x.name.startswith("rope_")}
    length = model.setting("rope.scaling.original_context_length") or model.setting("context_length")
    scaled = {"original_max_position_embeddings": length, "factor": float(setting("scaling.factor", 1))}
    if factors:  # Llama 3's scaling is stored as its outcome, a divisor for each frequency, which LongRoPE can express
        divisors = {
            f"{x}_factor": factors.get(f"rope_factors_{x}.weight") or factors["rope_freqs.weight"]
            for x in ("short", "long")
        }
        return (
            rope
            | scaled
            | divisors
            | {"rope_type": "longrope", "attention_factor": setting("scaling.attn_factor", 1.0)}
        )
    if (kind := setting("scaling.type", "none")) not in ("none", "linear"):
        raise InputError(f"{model.path} scales its positions by {kind}, which is not read from a GGUF", _USE_CHECKPOINT)
    return rope | ({"rope_type": "linear", "factor": scaled["factor"]} if kind == "linear" else {})


def _config(model: ModelFile) -> dict[str, Any]:
    container, shapes = model.container, {info.name: info.shape for info in model.container.tensors}
    family, heads = container.get("general.architecture"), model.setting("attention.head_count")
    if family not in _CLASSES or not heads or "token_embd.weight" not in shapes:
        raise InputError(f"{model.path} is a {family} model, which is not read from a GGUF", _USE_CHECKPOINT)
    vocabulary, width = shapes["token_embd.weight"]
    head_width = model.setting("attention.key_length", width // heads)
    rotated = model.setting("rope.dimension_count", head_width) / head_width
    rope = _rope(model, family) | ({} if rotated == 1 else {"partial_rotary_factor": rotated})
    return {
        "architectures": [f"{_CLASSES[family]}ForCausalLM"],
        "model_type": family,
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": model.setting("feed_forward_length"),
        "num_hidden_layers": model.setting("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": model.setting("attention.head_count_kv", heads),
        "head_dim": head_width,
        "max_position_embeddings": model.setting("context_length"),
        "rms_norm_eps": container.get(f"{family}.attention.layer_norm_rms_epsilon"),
        "tie_word_embeddings": "output.weight" not in shapes,
        "rope_parameters": rope,
        **{key: value for key, value in rope.items() if key == "original_max_position_embeddings"},
        **{f"{x}_token_id": container.get(f"tokenizer.ggml.{x}_token_id") for x in ("bos", "eos")},
        "pad_token_id": None,
    }


def _module_names(config: dict[str, Any]) -> dict[str, str]:
    """transformers' name for each of the GGUF's, by turning round the map that llama.cpp's converter uses."""
    with torch.device("meta"):
        modules = [name for name, _ in model_of_config(config).named_modules()]
    (architecture,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == config["model_type"])
    to_gguf = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    return {known: name for name in modules if (known := to_gguf.get_name(name))}


class _Tensors(TensorStore):
    def __init__(self, model: ModelFile, config: dict[str, Any]) -> None:
        self._model, self._config = model, config
        self.infos: dict[str, TensorInfo] = {}
        modules = _module_names(config)
        for info in (info for info in model.container.tensors if not info.name.startswith("rope_")):
            module, _, part = info.name.rpartition(".")
            if module not in modules:
                raise InputError(
                    f"{model.path} has the tensor {info.name}, which is not read from a GGUF", _USE_CHECKPOINT
                )
            self.infos[f"{modules[module]}.{part}"] = info
        self.index = {name: Stored(model.path, info.shape, "F32") for name, info in self.infos.items()}

    def row_order(self, name: str) -> list[int] | slice:
        """For Llama, llama.cpp interleaves the two halves of each head of Q and K."""
        if self._config["model_type"] != "llama" or name.split(".")[-2] not in ("q_proj", "k_proj"):
            return slice(None)
        rows = np.arange(self.infos[name].shape[0]).reshape(-1, self._config["head_dim"] // 2, 2)
        return list(rows.swapaxes(1, 2).ravel())

    def read(self, name: str, rows: slice | None = None) -> Array:
        return _values(self._model, self.infos[name])[self.row_order(name)][rows or slice(None)]


def is_readable(model: ModelFile) -> bool:
    return bool(model.layouts) and model.container.get("general.architecture") in _CLASSES


class GgufCheckpoint(Checkpoint):
    store: _Tensors

    def __init__(self, path: Path, is_float: bool = False) -> None:
        self.file = open_gguf(path) if is_float else open_model(path, Kcfg.chosen(None))
        self.folder, self.config, self.settings = path.parent, _config(self.file), None
        self.store = _Tensors(self.file, self.config)
        quantized = [name for name, info in self.store.infos.items() if info.name in self.file.layouts]
        self._modules = dict.fromkeys(name.removesuffix(".weight") for name in quantized)
        self.rotation = rotation_in(self.file.container)
        if self.rotation:
            rotated = [name for name, info in self.store.infos.items() if info.name in self.rotation.modules]
            self.rotation = replace(self.rotation, modules=frozenset(x.removesuffix(".weight") for x in rotated))

    def info(self, name: str) -> LayerInfo:
        spec = (layout := self.file.layouts[self.store.infos[f"{name}.weight"].name]).spec
        return LayerInfo(
            rows=spec.rows,
            cols=layout.width,
            bits=spec.bits,
            group_size=spec.group_size,
            zeros=spec.zeros,
            levels=spec.levels,
        )

    def __getitem__(self, name: str) -> QuantizedWeight:
        info = self.store.infos[f"{name}.weight"]
        weight = unpack_weight(self.file.read(info), self.file.layouts[info.name])
        return rows_of(weight, self.store.row_order(f"{name}.weight"))

    def is_quantized_part(self, tensor: str) -> bool:
        return tensor.removesuffix(".weight") in self
