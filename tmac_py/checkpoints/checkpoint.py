"""A checkpoint as a lazy mapping from module names to quantized weights."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from tmac_py.base.digests import digest, digest_contents, digest_stats
from tmac_py.base.errors import InputError
from tmac_py.base.files import read_json
from tmac_py.checkpoints import bitnet, bitsandbytes, compressed_tensors, extended, one_bit
from tmac_py.checkpoints.awq import Awq
from tmac_py.checkpoints.bitdistiller import BitDistiller
from tmac_py.checkpoints.config import GptqConfig, quantization_settings
from tmac_py.checkpoints.gptq import EfficientQat, Gptq
from tmac_py.checkpoints.known_settings import check_known
from tmac_py.checkpoints.layer_format import OTHER_RELEASE, LayerFormat, LayerInfo
from tmac_py.checkpoints.mlx import Mlx
from tmac_py.checkpoints.multimodal import keep_text_model, text_config
from tmac_py.checkpoints.tensor_store import TensorStore
from tmac_py.checkpoints.tokenizer import load_tokenizer
from tmac_py.checkpoints.weight_files import is_weight_file, weight_files
from tmac_py.values.weights import QuantizedWeight

_OTHER_LAYOUTS = {"B": ("s", "Marlin"), "qweight": ("zeros", "BitBLAS")}  # by the names of two of their tensors
_DESCRIBING = re.compile(r".*\.(json|jinja|model|tiktoken|py)|(merges|vocab)\.txt|README\.md")


def _refuse_by_names(store: TensorStore) -> None:
    for name in store.index:
        module, _, part = name.rpartition(".")
        partner, layout = _OTHER_LAYOUTS.get(part, ("", ""))
        if layout and f"{module}.{partner}" in store.index:
            raise InputError(f"Unsupported checkpoint: {module} is in the {layout} layout", OTHER_RELEASE)


def _check_adapter(folder: Path) -> None:
    """With peft installed, transformers applies an adapter that lies beside the weights."""
    if (folder / "adapter_config.json").is_file() and any(folder.glob("adapter_model.*")):
        raise InputError(
            f"{folder} holds a LoRA adapter beside the weights, which transformers may apply and tmac would not",
            "Merge it, as with peft's merge_and_unload; or to go without it, give the path of the file of weights",
        )


def _give_usual_names(store: TensorStore, config: dict[str, Any]) -> None:
    """transformers also loads a bare decoder's names, and a tied matrix under either of its two."""
    if "embed_tokens.weight" in store.index:
        store.index = {name if name.startswith("lm_head.") else f"model.{name}": x for name, x in store.index.items()}
    embedding = "model.embed_tokens.weight"
    if config.get("tie_word_embeddings") and embedding not in store.index and "lm_head.weight" in store.index:
        store.index[embedding] = store.index.pop("lm_head.weight")


class Checkpoint(Mapping[str, QuantizedWeight]):
    def __init__(self, path: Path) -> None:
        """`path` is a folder, or the file of weights that is meant in a folder."""
        self.folder = folder = path.parent if is_weight_file(path) else path
        self.whole_config = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
        self.config = text_config(self.whole_config)
        self.settings = settings = quantization_settings(folder, self.config)
        base_name = (settings or {}).get("model_file_base_name")
        self.store = TensorStore(weight_files(folder, base_name, path if is_weight_file(path) else None))
        _refuse_by_names(self.store)
        if path == folder:
            _check_adapter(folder)
        self.stored_prefix = "model." if self.config is self.whole_config else keep_text_model(self.store)
        _give_usual_names(self.store, self.config)
        self.format = self._format(settings)
        self.rotation = self.format.rotation
        check_known((settings or {}) | ({extended.ROTATION_KEY: None} if self.rotation else {}))
        self._modules = dict.fromkeys(self.format.modules())
        self._infos: dict[str, LayerInfo] = {}

    @property
    def architecture(self) -> str | None:
        names = self.config.get("architectures")
        return str(names[0]) if isinstance(names, list) and names else None

    @cached_property
    def generation_config(self) -> dict[str, Any]:
        return read_json(file) if (file := self.folder / "generation_config.json").is_file() else {}

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.folder, str(self.config.get("model_type")))

    def _format(self, settings: dict[str, Any] | None) -> LayerFormat:
        method = (settings or {}).get("quant_method")
        if method == "bitnet" or (settings is None and self.architecture in bitnet.ARCHITECTURES):
            return bitnet.BitNet(self.store, settings or {})
        if settings is not None and method == one_bit.METHOD:
            return one_bit.OneBitGptq(self.store, settings)
        if settings is not None and settings.get("checkpoint_format") == extended.FORMAT:
            return extended.ExtendedGptq(self.store, settings)
        if settings is not None and method == compressed_tensors.METHOD:
            return compressed_tensors.CompressedTensors(self.store, settings)
        if settings is not None and method == bitsandbytes.METHOD:
            return bitsandbytes.Bitsandbytes(self.store, settings)
        if settings is not None and method == "awq":
            if (version := str(settings.get("version", "gemm")).lower()) != "gemm":
                raise InputError(f"Unsupported checkpoint: it is in AWQ's {version} layout, not gemm", OTHER_RELEASE)
            return Awq(self.store)
        if settings is not None and (mlx := Mlx(self.store, settings)).modules():
            return mlx
        if settings is not None:
            return Gptq(self.store, GptqConfig.checked(settings, self.stored_prefix))
        transposed = BitDistiller(self.store)
        if any(map(transposed.fits, transposed.modules()[:1])):
            return transposed
        widths = [self.config.get(key) for key in ("hidden_size", "intermediate_size")]
        return EfficientQat(self.store, [width for width in widths if isinstance(width, int)])

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __contains__(self, name: object) -> bool:
        return name in self._modules

    def __getitem__(self, name: str) -> QuantizedWeight:
        if name not in self:
            raise KeyError(name)
        try:
            return self.format.load(name)
        except InputError as error:
            if name not in error.cause:
                error.cause = f"In {name}: {error.cause}"  # in place, so that the error keeps its class and kind
            raise

    @property
    def weight_files(self) -> set[Path]:
        return {stored.file for stored in self.store.index.values()}

    def fingerprint(self) -> str:
        """Changes whenever the config or a file of weights is written. An unfinished `tmac quantize` has stored it."""
        return digest(self.config, digest_stats(self.weight_files))

    def content_digest(self) -> str:
        """Of the weights, and of the config, tokenizer and model card files beside them."""
        beside = [file for file in self.folder.iterdir() if _DESCRIBING.fullmatch(file.name)]
        return digest_contents({*self.weight_files, *beside})

    def info(self, name: str) -> LayerInfo:
        return self._infos.get(name) or self._infos.setdefault(name, self.format.info(name))

    def is_quantized_part(self, tensor: str) -> bool:
        return any(tensor.endswith(f".{x}") and tensor.removesuffix(f".{x}") in self for x in self.format.parts)
