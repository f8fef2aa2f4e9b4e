"""Perplexity, and how far the predictions move: from float to quantized weights, and from those to the kernels."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from tmac_py.base.errors import InputError
from tmac_py.base.number_checks import check_count
from tmac_py.base.tabular import Record, Tabular
from tmac_py.evaluation.scored_models import Model, Subject, base_of, is_float, open_subject, reader_for
from tmac_py.formats.model_file import ModelFile
from tmac_py.nn import predictions
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.scoring import Divergence, score
from tmac_py.nn.tokens import text_windows
from tmac_py.quantizers.recipe import MAX_CONTEXT, MAX_WINDOWS
from tmac_py.reference import Tables

_NOTABLE_CHANGE = 0.01


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Tabular):
    """What was not measured is None. Only a quantized checkpoint, or a GGUF that torch can read, is also run
    dequantized."""

    perplexity: float
    """On the kernels, if the model is quantized."""
    dequantized_perplexity: float | None
    float_perplexity: float | None
    quantization: Divergence | None
    """From the float model to the dequantized one."""
    kernels: Divergence | None
    """From the dequantized model to the kernels."""
    total: Divergence | None
    """From the float model to the model as it runs."""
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


def plain_predictions(subject: Subject, windows: Tensor) -> predictions.Predictions:
    """For anything but a quantized checkpoint."""
    if isinstance(subject, nn.Module):
        return predictions.module_predictions(subject, windows)
    if isinstance(subject, ModelFile):
        return predictions.file_predictions(subject, windows)
    return predictions.float_predictions(subject, windows)


def _check_tables(subject: Subject, tables: Tables) -> None:
    if isinstance(subject, ModelFile) and subject.layouts:
        if not predictions.is_generated(tables):
            raise InputError("This GGUF runs in llama.cpp, which has no such tables", "Give its checkpoint")
    elif tables != Tables() and (isinstance(subject, ModelFile | nn.Module) or is_float(subject)):
        raise InputError("The model is scored as it is, which uses no tables", "Give --bits, or a quantized checkpoint")


def _runs(subject: Subject, windows: Tensor, tables: Tables) -> tuple[dict[str, predictions.Predictions], str]:
    """The predictions by name, of which "scored" is the model as it runs; and a phrase for what that runs on."""
    on_tables = f"the {'generated kernels' if predictions.is_generated(tables) else 'reference'} with {tables}"
    if isinstance(subject, ModelFile):
        ran_on = f"{on_tables}, in llama.cpp" if subject.layouts else "llama.cpp's own kernels"
        return {"scored": predictions.file_predictions(subject, windows, tables.bits)}, ran_on
    if isinstance(subject, nn.Module) or is_float(subject):
        return {"scored": plain_predictions(subject, windows)}, "torch"
    # The kernels go first, as they are what may refuse the tables.
    on_kernels = Blocks(subject, windows.shape[1], make_linear=predictions.table_layers(tables))
    tabled = predictions.block_predictions(on_kernels, windows, "Running on tables")
    exact = predictions.block_predictions(Blocks(subject, windows.shape[1]), windows, "Running dequantized")
    return {"dequantized": exact, "scored": tabled}, on_tables


@torch.no_grad()
def evaluate(
    model: Model,
    text: str | Path,
    *,
    base: Model | None = None,
    bits: int | None = None,
    group_size: int | None = None,
    rounding: str | None = None,
    tables: Tables | None = None,
    windows: int = 32,
    context: int = 512,
) -> Evaluation:
    """Scores every prediction in the first `windows` windows of the file `text`.

    `model` and `base`, the float model, are each a checkpoint, a GGUF or a torch model in memory. `base` defaults to
    the one that `quantize` recorded, or that a model in memory was loaded from. `bits`, `group_size` and `rounding`
    round a float `model` as `tmac pack` does. `tables` that the generated kernels lack run on the reference.
    """
    check_count("windows", windows, 1, MAX_WINDOWS)
    check_count("context", context, 2, MAX_CONTEXT)
    subject, tables = open_subject(model, bits, group_size, rounding), tables or Tables()
    _check_tables(subject, tables)
    original = base_of(subject, model if base is None and rounding and bits else base)
    tokens = text_windows(reader_for(subject, original), Path(text).expanduser(), context, windows)
    models, ran_on = _runs(subject, tokens, tables)
    if original is not None:
        models = {"float": plain_predictions(original, tokens), **models}
    perplexities, divergences = score(models, tokens)
    return Evaluation(
        perplexity=perplexities["scored"],
        dequantized_perplexity=perplexities.get("dequantized"),
        float_perplexity=perplexities.get("float", perplexities["scored"] if is_float(subject) else None),
        quantization=divergences.get(("float", "dequantized")),
        kernels=divergences.get(("dequantized", "scored")),
        total=divergences.get(("float", "scored")),
        ran_on=ran_on,
        windows=len(tokens),
        context=context,
    )
