"""Runs a checkpoint in transformers, with one layer's weights in memory at a time, and records what it does."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import gguf
import numpy as np
import torch
from torch import nn

from tmac_py.base.errors import InputError
from tmac_py.base.progress import Progress, bar
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.hf_model import model_without_weights
from tmac_py.convert.architectures import BITNET_NORMS, embedding_module, vocabulary_size
from tmac_py.convert.converter import Placement
from tmac_py.convert.matrices import key_of
from tmac_py.convert.stock_types import ROWS_AT_ONCE, as_stock_type
from tmac_py.convert.tensor_checks import check_sound
from tmac_py.formats.container import Metadata
from tmac_py.values.weights import Array, QuantizedWeight
from tmac_py.witness import probes
from tmac_py.witness.dequantize import check_blocks, check_rows, rounded_matrix, stored_matrix, unrotated
from tmac_py.witness.parameter_map import parameter_makers
from tmac_py.witness.record import Prediction, Witness, fingerprint

_PASSAGE_TOKENS, _TOKENS_PREDICTED = 128, 32
_KEPT_WEIGHTS = 1 << 18  # a parameter this small is loaded for good, as some are read from outside their module
_FLOAT16_ERROR = 2**-12  # relative, and typical
RowReader = Callable[[Sequence[int]], Array]
"""Gives the blocks of these rows."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FileContents:
    """How the file is meant to differ from its checkpoint."""

    context: int
    has_experts: bool = False
    rounded: Mapping[str, Callable[[], QuantizedWeight]] = field(default_factory=dict)
    """By the matrices' keys, for a float checkpoint."""
    in_blocks: Mapping[str, tuple[int, Array | None]] = field(default_factory=dict)
    """The same for `--rounding stock`: ggml's type id, and the order of the columns in the file."""
    quantized: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    """The same for `tmac quantize`, whose weights need not lie near the floats."""
    stock_types: Mapping[str, int] = field(default_factory=dict)
    """ggml's type ids, by the checkpoint's names."""
    in_the_file: Mapping[str, RowReader] = field(default_factory=dict)
    """For those of them that a file holds already."""
    transposed: Collection[str] = ()
    """The tensors that transformers holds with a row for each input."""

    @classmethod
    def of(
        cls,
        metadata: Metadata,
        types: Mapping[str, int],
        placements: Mapping[str, Placement],
        stock: Collection[str],
        **weights: Any,
    ) -> Self:
        """`types` has every tensor of the file, and `stock` names those that are floats cast to a stock type."""
        placed = [(name, part.matrix) for name, place in placements.items() for part in place.parts]
        return cls(
            context=metadata[f"{metadata['general.architecture'].value}.context_length"].value,
            has_experts=any("_exps." in name for name in types),
            stock_types={matrix.tensor: types[name] for name, matrix in placed if name in stock},
            transposed={matrix.tensor for _, matrix in placed if matrix.is_transposed},
            **weights,
        )


def _as_stock_type(
    name: str, matrix: Array, type_id: int | None, read: RowReader | None, rows: list[int] | None
) -> Array:
    """The rounding is taken over, once the `gguf` package reads it as near the floats. It is the file's own if there is
    one to `read`, and else packing's. `rows` are those that `matrix` has, if not all."""
    if (
        type_id not in gguf.GGML_QUANT_SIZES
        or gguf.GGML_QUANT_SIZES[kind := gguf.GGMLQuantizationType(type_id)][0] == 1
    ):
        return matrix
    for start in range(0, len(matrix), ROWS_AT_ONCE):
        part = matrix[start : start + ROWS_AT_ONCE]
        numbers = (rows or range(len(matrix)))[start : start + ROWS_AT_ONCE]
        rounded = gguf.dequantize(read(numbers) if read else as_stock_type(part, kind, name), kind)
        check_rows(name, part, rounded, bits=int(kind.name[1]))
        part[:] = rounded
    return matrix


def _in_blocks(key: str, floats: Array, type_id: int, columns: Array | None) -> Array:
    """The same for a layer. A block has the columns that are neighbours in the file."""
    kind, moved = gguf.GGMLQuantizationType(type_id), floats if columns is None else floats[:, columns]
    rounded = gguf.dequantize(as_stock_type(moved, type_id, key), kind)
    check_blocks(key, moved, rounded, bits=int(kind.name[1]))
    return np.asarray(rounded if columns is None else rounded[:, np.argsort(columns)])


def _check_shape(name: str, found: tuple[int, ...], implied: tuple[int, ...]) -> None:
    if tuple(found) != tuple(implied):
        raise InputError(
            f"{name} has shape {tuple(found)}, and config.json implies {tuple(implied)}",
            "Use this checkpoint's own config.json",
        )


@contextmanager
def _without_advice() -> Iterator[None]:
    """transformers recommends GPU packages for some layers."""
    logger = logging.getLogger("transformers")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


class _Weights:
    """A checkpoint's tensors as the file is meant to hold them, by the names that they had as floats."""

    def __init__(self, checkpoint: Checkpoint, contents: FileContents) -> None:
        self.checkpoint, self.contents, self.fingerprints = checkpoint, contents, dict[str, list[float]]()
        self._rounded_keys = {*contents.rounded, *contents.in_blocks, *contents.quantized}
        floats = [name for name in checkpoint.store.index if not checkpoint.is_quantized_part(name)]
        self.names = {name: name for name in [*floats, *(f"{module}.weight" for module in checkpoint)]}
        for usual, theirs in BITNET_NORMS.items():
            self.names = {name.replace(theirs, usual): stored for name, stored in self.names.items()}

    def _rounded(self, key: str, floats: Array, is_transposed: bool) -> Array:
        matrix = floats.T if is_transposed else floats
        if key in self.contents.rounded:
            matrix = rounded_matrix(key, matrix, self.contents.rounded[key]())
        elif key in self.contents.quantized:
            matrix = self.contents.quantized[key]()
        else:
            matrix = _in_blocks(key, matrix, *self.contents.in_blocks[key])
        self.fingerprints[key] = fingerprint(matrix)
        return matrix.T if is_transposed else matrix

    def _values(self, name: str, rows: list[int] | None) -> Array:
        checkpoint, module, is_transposed = self.checkpoint, key_of(name), name in self.contents.transposed
        if name.endswith(".weight") and module in checkpoint:
            matrix = stored_matrix(checkpoint, module, (info := checkpoint.info(module)).rows, info.cols)
            self.fingerprints[module] = fingerprint(matrix)
            matrix = unrotated(checkpoint, module, matrix)
            return matrix.T if is_transposed else matrix[rows or slice(None)]
        if rows and module in self.contents.quantized:
            return self.contents.quantized[module]()[rows]
        if rows:
            return np.concatenate([checkpoint.store.read(name, slice(x, x + 1)) for x in rows]).astype(np.float32)
        values = checkpoint.store.read(name).astype(np.float32)
        if module in self._rounded_keys:
            return self._rounded(module, values, is_transposed)
        for expert in range(len(values)) if key_of(name, 0) in self._rounded_keys else ():
            values[expert] = self._rounded(key_of(name, expert), values[expert], is_transposed)
        return values

    def read(self, name: str, rows: list[int] | None = None) -> torch.Tensor:
        stored = self.names[name]
        type_id, read = self.contents.stock_types.get(stored), self.contents.in_the_file.get(stored)
        return torch.from_numpy(_as_stock_type(name, self._values(stored, rows), type_id, read, rows))


class _LazyModel:
    """Each large module gets its weights just before it runs, and gives them up after."""

    def __init__(self, checkpoint: Checkpoint, contents: FileContents) -> None:
        self.checkpoint, self.weights = checkpoint, _Weights(checkpoint, contents)
        settings = {key: value for key, value in checkpoint.config.items() if not key.startswith("quantization")}
        settings |= {"vocab_size": vocabulary_size(checkpoint), "tie_word_embeddings": False, "pad_token_id": None}
        if checkpoint.architecture == "BitnetForCausalLM":  # Microsoft's class computes the same, given the activation
            settings = {"hidden_act": "silu", "rope_theta": 1e4} | settings | {"model_type": "bitnet"}
        self.model, self._generator = model_without_weights(settings), torch.Generator().manual_seed(0)
        self._makers = parameter_makers(self.model, self.weights.names)
        output = next(name for name, x in self.model.named_modules() if x is self.model.get_output_embeddings())
        self._makers.setdefault(f"{output}.weight", f"{embedding_module(checkpoint)}.weight")

    def _maker(self, name: str) -> Any:
        if name not in self._makers:
            raise InputError(f"The checkpoint lacks {name}, which config.json implies", "Use its own config.json")
        return self._makers[name]

    def _fill(self, prefix: str, module: nn.Module, *_: object) -> None:
        shapes = {part: empty.shape for part, empty in module.named_parameters(recurse=False)}
        if isinstance(module, nn.Linear) and f"{prefix}bias" in self._makers:
            shapes["bias"] = torch.Size([module.out_features])  # a quantized layer adds any bias that is stored
        for part, shape in shapes.items():
            maker = self._maker(prefix + part)
            values = self.weights.read(maker) if isinstance(maker, str) else maker(self.weights.read)
            _check_shape(key_of(prefix + part), values.shape, shape)
            setattr(module, part, nn.Parameter(values, requires_grad=False))

    def _look_up(self, prefix: str, module: nn.Embedding, inputs: tuple[Any]) -> Any:
        """An embedding may not fit in memory, so it gets only the rows that are asked for."""
        rows, renumbered = inputs[0].unique(return_inverse=True)
        values = self.weights.read(self._maker(f"{prefix}weight"), rows.tolist())
        _check_shape(f"A row of {prefix}weight", values.shape[1:], module.weight.shape[1:])
        module.weight, module.padding_idx = nn.Parameter(values, requires_grad=False), None
        return renumbered

    def _disturb(self, _: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        second = (x := inputs[0].clone())[len(inputs[0]) // 2 :]
        second *= 1 + _FLOAT16_ERROR * torch.randn(second.shape, generator=self._generator)
        return x, *inputs[1:]

    @staticmethod
    def _empty(module: nn.Module, *_: object) -> None:
        module.to_empty(device="meta", recurse=False)

    @staticmethod
    def _count(progress: Progress, *_: object) -> None:
        progress.update()

    def _prepare(self, prefix: str, module: nn.Module, progress: Progress) -> None:
        sizes = [parameter.numel() for parameter in module.parameters(recurse=False)]
        if max(sizes) <= _KEPT_WEIGHTS or list(module.children()):
            self._fill(prefix, module)
        elif isinstance(module, nn.Embedding):
            module.register_forward_pre_hook(partial(self._look_up, prefix))
        else:
            module.register_forward_pre_hook(partial(self._fill, prefix))
            module.register_forward_hook(self._empty)
        if not isinstance(module, nn.Embedding) and max(x.ndim for x in module.parameters(recurse=False)) > 1:
            module.register_forward_pre_hook(self._disturb)
        module.register_forward_hook(partial(self._count, progress))

    @torch.no_grad()
    def log_probabilities(self, tokens: list[int]) -> torch.Tensor:
        """[2, position, token]: as it is, and with each layer's input disturbed as by rounding. It works only once."""
        for name, buffer in self.model.named_buffers():
            if isinstance(maker := self._makers.get(name), str) and name in self.model.state_dict():
                buffer.copy_(self.weights.read(maker))
        weighted = {name: x for name, x in self.model.named_modules() if list(x.parameters(recurse=False))}
        with (
            bar("Running the checkpoint in transformers", len(weighted), unit="layer", leave=False) as progress,
            np.errstate(all="ignore"),
            _without_advice(),
        ):
            for name, module in weighted.items():
                self._prepare(f"{name}." if name else "", module, progress)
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


def make_witness(checkpoint: Checkpoint, contents: FileContents) -> Witness:
    lazy, tokenizer = _LazyModel(checkpoint, contents), checkpoint.tokenizer
    rows, chat = lazy.model.config.vocab_size, probes.chat_of(tokenizer)
    # Some models are chaotic without a BOS, even if their tokenizer adds none.
    first = probes.leading_tokens(tokenizer) or _stated_ids(checkpoint, "bos_token_id", rows)[:1]
    tokens = [x for x in tokenizer.encode(probes.PASSAGE, add_special_tokens=False) if x < rows]
    passage = (first + tokens)[: min(_PASSAGE_TOKENS, contents.context)]
    found, disturbed = lazy.log_probabilities(passage)
    best = found.topk(min(_TOKENS_PREDICTED, rows))
    noise = (found.exp() * (found - disturbed).square() / 2).sum(-1)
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
        noise=float(f"{noise.mean():.2g}"),
        median_noise=float(f"{noise.median():.2g}") if contents.has_experts else None,
        fingerprints={name: [float(f"{x:.6g}") for x in values] for name, values in lazy.weights.fingerprints.items()},
    )
