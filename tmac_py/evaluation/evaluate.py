"""Perplexity, and how far the predictions move: from float to quantized weights, and from those to the kernels."""

import math
from dataclasses import asdict, dataclass
from itertools import combinations
from pathlib import Path

import torch
from torch import Tensor

from tmac_py.base.checks import check_count
from tmac_py.base.errors import InputError, TmacError
from tmac_py.base.progress import bar, note
from tmac_py.base.tabular import Record, Tabular
from tmac_py.base.text import printable
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.evaluation.passes import Predict, float_predictor, is_generated, predictor, table_layers
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.packed import Packed
from tmac_py.nn.source import Rounded, float_checkpoint, open_checkpoint
from tmac_py.nn.tokens import text_windows
from tmac_py.packing.architectures import vocabulary_size
from tmac_py.quantizers.recipe import MAX_CONTEXT, MAX_WINDOWS
from tmac_py.reference import Tables

_SAME_IN_BASE = ("hidden_size", "intermediate_size", "num_hidden_layers")
_TOKENS_AT_ONCE = 128
_NOTABLE_CHANGE = 0.01
_ADDED_TOKENS = 256  # at most; EfficientQAT's Llama-2 has one more than its base


@dataclass(frozen=True, slots=True)
class Divergence:
    kl_divergence: float
    """The mean over tokens, in nats, with the more exact model's distribution as the true one."""
    top1_agreement: float


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Tabular):
    """What needs a model that was not there is None: the float one, or for a float model the quantized one."""

    perplexity: float
    """On the kernels, if the model is quantized."""
    dequantized_perplexity: float | None
    float_perplexity: float | None
    quantization: Divergence | None
    """From the float model to the dequantized one."""
    kernels: Divergence | None
    """From the dequantized model to the kernels."""
    total: Divergence | None
    """From the float model to the kernels."""
    ran_on: str
    windows: int
    context: int

    def records(self) -> list[Record]:
        rows = [
            ("quantization", self.float_perplexity, self.dequantized_perplexity, self.quantization),
            ("kernels", self.dequantized_perplexity, self.perplexity, self.kernels),
            ("total", self.float_perplexity, self.perplexity, self.total),
        ]
        return [
            {"error_of": name, "perplexity_before": before, "perplexity_after": after, **asdict(divergence)}
            for name, before, after, divergence in rows
            if divergence
        ] or [{"perplexity": self.perplexity}]

    def _title(self) -> str:
        title = (
            f"Perplexity {self.perplexity:.2f} over {self.windows} windows of {self.context} tokens, on {self.ran_on}"
        )
        change = self.perplexity / (self.dequantized_perplexity or self.perplexity) - 1
        warning = f"\nThese tables change it by {change:+.1%}. This model needs finer ones, as with --table-bits 16."
        return title + warning * (abs(change) > _NOTABLE_CHANGE)


def _score(models: dict[str, Predict], windows: Tensor) -> tuple[dict[str, float], dict[tuple[str, str], Divergence]]:
    """Each model's perplexity, and its divergence from each one before it."""
    targets, losses = windows[:, 1:].flatten(), dict.fromkeys(models, 0.0)
    pairs = {pair: [0.0, 0.0] for pair in combinations(models, 2)}
    with bar("Scoring", count := len(targets), unit="token", leave=False) as progress:
        for part in (slice(start, start + _TOKENS_AT_ONCE) for start in range(0, count, _TOKENS_AT_ONCE)):
            logs = {name: predict(part) for name, predict in models.items()}
            likeliest = {name: values.numpy().argmax(-1) for name, values in logs.items()}
            for name, values in logs.items():
                losses[name] -= float(values.gather(1, targets[part, None]).sum())
                if not math.isfinite(losses[name]):
                    raise TmacError(f"The {name} model predicts NaN", "Check its weights")
            for (exact, other), sums in pairs.items():
                sums[0] += float((logs[exact] - logs[other][:, : logs[exact].shape[1]]).mul_(logs[exact].exp()).sum())
                sums[1] += int((likeliest[exact] == likeliest[other]).sum())
            progress.update(len(targets[part]))
    divergences = {pair: Divergence(max(kl, 0) / count, same / count) for pair, (kl, same) in pairs.items()}
    return {name: math.exp(min(loss / count, 700)) for name, loss in losses.items()}, divergences


def _recorded_base(model: str | Path, checkpoint: Checkpoint) -> Checkpoint | None:
    meta, reason = (checkpoint.settings or {}).get("meta"), f"{model} does not name its float model"
    if isinstance(meta, dict) and isinstance(name := meta.get("base_model"), str):
        try:
            return float_checkpoint(name)
        except InputError as error:
            reason = f"The float model of {model} cannot be used: {error.cause}"
    note(f"{printable(reason)}. Give --base to see the error of quantization too.")
    return None


def _base_of(model: str | Path, checkpoint: Checkpoint, base: str | Path | None) -> Checkpoint | None:
    if base is None and (not checkpoint or isinstance(checkpoint, Rounded)):
        return float_checkpoint(model)
    if not checkpoint:
        raise InputError(f"{model} is a float model, so it has no base", "Leave out --base, or give --bits")
    if (found := _recorded_base(model, checkpoint) if base is None else float_checkpoint(base)) is None:
        return None
    differing = [key for key in _SAME_IN_BASE if found.config.get(key) != checkpoint.config.get(key)]
    added = vocabulary_size(checkpoint) - vocabulary_size(found)
    if differing := differing + ["vocab_size"] * (not 0 <= added <= _ADDED_TOKENS):
        raise InputError(f"{model} and its base differ in {differing[0]}", "Give the model that it was quantized from")
    return found


@torch.no_grad()
def evaluate(
    model: str | Path,
    text: str | Path,
    *,
    base: str | Path | None = None,
    bits: int | None = None,
    group_size: int | None = None,
    tables: Tables | None = None,
    windows: int = 32,
    context: int = 512,
) -> Evaluation:
    """Scores every prediction in the first `windows` windows of the file `text`, in float32.

    `base` is the float model, and defaults to the one that `quantize` recorded. `bits` and `group_size` round a float
    `model` as `tmac pack` does. `tables` that the generated kernels lack run on the reference.
    """
    check_count("windows", windows, 1, MAX_WINDOWS)
    check_count("context", context, 2, MAX_CONTEXT)
    checkpoint, tables = open_checkpoint(model, bits, group_size), tables or Tables()
    if not checkpoint and tables != Tables():
        raise InputError(f"{model} is a float model, which uses no tables", "Give --bits, or a quantized model")
    original = _base_of(model, checkpoint, base)
    # The float model's tokenizer spares a GGUF the build of llama.cpp.
    reader = original if isinstance(checkpoint, Packed) and original is not None else checkpoint
    tokens = text_windows(reader, Path(text).expanduser(), context, windows)
    models: dict[str, Predict] = {}
    ran_on = "torch"
    if checkpoint:
        ran_on = f"the {'generated kernels' if is_generated(tables) else 'reference'} with {tables}"
        # The kernels go first, as they are what may refuse the tables.
        tabled, exact = Blocks(checkpoint, context, make_linear=table_layers(tables)), Blocks(checkpoint, context)
        on_tables = predictor(tabled, tabled.last_hidden(tokens, "Running on tables"))
        models = {
            "dequantized": predictor(exact, exact.last_hidden(tokens, "Running dequantized")),
            "tabled": on_tables,
        }
    if original is not None:
        models = {"float": float_predictor(original, tokens), **models}
    perplexities, divergences = _score(models, tokens)
    return Evaluation(
        perplexity=perplexities["tabled" if checkpoint else "float"],
        dequantized_perplexity=perplexities.get("dequantized"),
        float_perplexity=perplexities.get("float"),
        quantization=divergences.get(("float", "dequantized")),
        kernels=divergences.get(("dequantized", "tabled")),
        total=divergences.get(("float", "tabled")),
        ran_on=ran_on,
        windows=len(tokens),
        context=context,
    )
