"""Runs a checkpoint in transformers, with one layer's weights in memory at a time, and records what it does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gguf
import numpy as np
import torch
from torch import nn

from tmac_py.base.errors import InputError
from tmac_py.base.progress import Progress, bar
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.modelling import model_without_weights
from tmac_py.packing.soundness import check_sound
from tmac_py.values.weights import Array, QuantizedWeight
from tmac_py.witness import probes
from tmac_py.witness.matrices import rounded_matrix, stored_matrix
from tmac_py.witness.record import Prediction, Witness, fingerprint

_PASSAGE_TOKENS, _TOKENS_PREDICTED = 128, 32
_EMBEDDING, _OUTPUT = "model.embed_tokens", "lm_head"
_ROWS_AT_ONCE = 4096
_FLOAT16_ERROR = 2**-12  # relative, and typical
_BITNET_NORMS = {"attn_sub_norm": "inner_attn_ln", "ffn_sub_norm": "ffn_layernorm"}  # as 1bitLLM names them


@dataclass(frozen=True, slots=True, kw_only=True)
class Intended:
    """How the file is meant to differ from its checkpoint."""

    context: int
    rounded: Mapping[str, Callable[[], QuantizedWeight]] = field(default_factory=dict)
    """By module, for a float checkpoint."""
    embedding_type: int | None = None
    output_type: int | None = None
    """As ggml's type ids."""


def _as_stock_type(matrix: Array, type_id: int | None) -> Array:
    if type_id in gguf.GGML_QUANT_SIZES and gguf.GGML_QUANT_SIZES[kind := gguf.GGMLQuantizationType(type_id)][0] > 1:
        for part in np.array_split(matrix, -(-len(matrix) // _ROWS_AT_ONCE)):
            part[:] = gguf.dequantize(gguf.quantize(part.astype(np.float16), kind), kind)
    return matrix


class _LazyModel:
    """Each module gets its weights just before it runs, and gives them up after."""

    def __init__(self, checkpoint: Checkpoint, intended: Intended) -> None:
        self.checkpoint, self.intended, self.fingerprints = checkpoint, intended, dict[str, list[float]]()
        embedding = checkpoint.store.index[f"{_EMBEDDING}.weight"]
        settings = {key: value for key, value in checkpoint.config.items() if not key.startswith("quantization")}
        settings |= {"vocab_size": embedding.shape[0], "tie_word_embeddings": False, "pad_token_id": None}
        if checkpoint.architecture == "BitnetForCausalLM":  # Microsoft's class computes the same, given the activation
            settings = {"hidden_act": "silu", "rope_theta": 1e4} | settings | {"model_type": "bitnet"}
        self.model, self._generator = model_without_weights(settings), torch.Generator().manual_seed(0)

    def _floats(self, name: str, shape: torch.Size) -> Array:
        for ours, theirs in _BITNET_NORMS.items():
            name = name if name in self.checkpoint.store.index else name.replace(ours, theirs)
        if name not in self.checkpoint.store.index:
            raise InputError(f"The checkpoint lacks {name}, which config.json implies", "Use its own config.json")
        self._check_shape(name, self.checkpoint.store.index[name].shape, shape)
        return self.checkpoint.store.read(name).astype(np.float32)

    @staticmethod
    def _check_shape(name: str, found: tuple[int, ...], implied: torch.Size) -> None:
        if found != tuple(implied):
            raise InputError(
                f"{name} has shape {found}, and config.json implies {tuple(implied)}",
                "Use this checkpoint's own config.json",
            )

    def _weight(self, module: str, shape: torch.Size) -> Array:
        checkpoint = self.checkpoint
        if module == _OUTPUT and _OUTPUT not in checkpoint and f"{_OUTPUT}.weight" not in checkpoint.store.index:
            module = _EMBEDDING
        if module in checkpoint:
            self._check_shape(module, ((info := checkpoint.info(module)).rows, info.cols), shape)
            matrix = stored_matrix(checkpoint, module, *shape)
        elif module in self.intended.rounded:
            matrix = rounded_matrix(module, self._floats(f"{module}.weight", shape), self.intended.rounded[module]())
        else:
            return self._floats(f"{module}.weight", shape)
        self.fingerprints[module] = fingerprint(matrix)
        return matrix

    def _fill(self, name: str, module: nn.Module, _: object) -> None:
        types = {_EMBEDDING: self.intended.embedding_type, _OUTPUT: self.intended.output_type}
        shapes = {part: empty.shape for part, empty in module.named_parameters(recurse=False)}
        if isinstance(module, nn.Linear) and f"{name}.bias" in self.checkpoint.store.index:
            shapes["bias"] = torch.Size([module.out_features])  # a quantized layer adds any bias that is stored
        for part, shape in shapes.items():
            if part == "weight":
                values = _as_stock_type(self._weight(name, shape), types.get(name))
            else:
                values = self._floats(f"{name}.{part}", shape)
            setattr(module, part, nn.Parameter(torch.from_numpy(values), requires_grad=False))

    def _disturb(self, _: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        x = inputs[0].clone()
        x[1] *= 1 + _FLOAT16_ERROR * torch.randn(x.shape[1:], generator=self._generator)
        return x

    @staticmethod
    def _empty(progress: Progress, module: nn.Module, *_: object) -> None:
        module.to_empty(device="meta", recurse=False)
        progress.update()

    @torch.no_grad()
    def log_probabilities(self, tokens: list[int]) -> torch.Tensor:
        """[2, position, token]: as it is, and with each layer's input disturbed as by rounding. It works only once."""
        weighted = {name: x for name, x in self.model.named_modules() if list(x.parameters(recurse=False))}
        with bar("Running the checkpoint in transformers", len(weighted), unit="layer", leave=False) as progress:
            for name, module in weighted.items():
                module.register_forward_pre_hook(partial(self._fill, name))
                if isinstance(module, nn.Linear):
                    module.register_forward_pre_hook(self._disturb)
                module.register_forward_hook(partial(self._empty, progress))
            with np.errstate(all="ignore"):
                logits: torch.Tensor = self.model(torch.tensor([tokens, tokens]), use_cache=False).logits
        if not logits.isfinite().all():
            check_sound(self.checkpoint)  # which names the tensor, if one is to blame
            raise InputError("The checkpoint's logits are NaN or infinite in transformers", "Use another release of it")
        return logits.log_softmax(-1)


def _stated_ids(checkpoint: Checkpoint, key: str, rows: int) -> list[int]:
    stated: list[Any] = [
        checkpoint.generation_config.get(key),
        checkpoint.config.get(key),
        getattr(checkpoint.tokenizer, key),
    ]
    ids = [x for value in stated for x in (value if isinstance(value, list) else [value])]
    return [x for x in ids if isinstance(x, int) and 0 <= x < rows]


def make_witness(checkpoint: Checkpoint, intended: Intended) -> Witness:
    lazy, tokenizer = _LazyModel(checkpoint, intended), checkpoint.tokenizer
    rows, chat = lazy.model.config.vocab_size, probes.chat_of(tokenizer)
    # Some models are chaotic without a BOS, even if their tokenizer adds none.
    first = probes.leading_tokens(tokenizer) or _stated_ids(checkpoint, "bos_token_id", rows)[:1]
    tokens = [x for x in tokenizer.encode(probes.PASSAGE, add_special_tokens=False) if x < rows]
    passage = (first + tokens)[: min(_PASSAGE_TOKENS, intended.context)]
    found, disturbed = lazy.log_probabilities(passage)
    best = found.topk(min(_TOKENS_PREDICTED, rows))
    return Witness(
        probes=probes.probes_of(tokenizer, rows, chat),
        question=probes.QUESTION,
        chat=chat,
        end_tokens=sorted(set(_stated_ids(checkpoint, "eos_token_id", rows))),
        passage=passage,
        predictions=[
            Prediction(at, best.indices[at].tolist(), [round(x, 5) for x in best.values[at].tolist()])
            for at in range(1, len(passage), 2)
        ],
        loss=round(-float(found[range(len(passage) - 1), passage[1:]].mean()), 3),
        noise=float(f"{(found.exp() * (found - disturbed).square() / 2).sum(-1).mean():.2g}"),
        fingerprints={name: [float(f"{x:.6g}") for x in values] for name, values in lazy.fingerprints.items()},
    )
