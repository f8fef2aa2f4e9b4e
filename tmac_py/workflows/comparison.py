"""tmac's models beside llama.cpp's own types: the files that would ship, all scored and timed in llama.cpp."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from matplotlib.figure import Figure

from tmac_py.base.checks import check_count
from tmac_py.base.errors import InputError
from tmac_py.base.files import read_text
from tmac_py.base.tabular import Record, Tabular
from tmac_py.bench.conditions import conditions_for
from tmac_py.bench.whole_model import decoding_rates
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.evaluation.evaluate import score
from tmac_py.evaluation.frontier import frontier_plot
from tmac_py.evaluation.passes import file_predictions, float_predictions
from tmac_py.evaluation.subjects import check_related
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, open_gguf
from tmac_py.llama.stock_quantizer import float16_file, importance_matrix, quantized_file
from tmac_py.model.resolve import loadable_model
from tmac_py.nn.source import float_checkpoint
from tmac_py.nn.tokens import MAX_TEXT_MIB, text_windows
from tmac_py.packing.options import PackOptions
from tmac_py.quantizers.recipe import MAX_CONTEXT, MAX_WINDOWS

USUAL_TYPES = ("IQ2_M", "Q2_K", "Q3_K_M", "IQ4_XS", "Q4_0", "Q4_K_M")


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Tabular):
    rows: list[Record]
    """Each has `label`, `runtime`, `size_mib`, `kl_divergence`, `top1_agreement`, `perplexity`, `tokens_per_second`
    and `file`."""
    float_perplexity: float
    threads: int

    def records(self) -> list[Record]:
        return self.rows

    def _title(self) -> str:
        threads = f"{self.threads} thread" + "s" * (self.threads > 1)
        return f"The float model's perplexity is {self.float_perplexity:.2f}. Decoding was timed on {threads}."

    def _shown(self) -> list[Record]:
        return [{key: value for key, value in row.items() if key != "file"} for row in self.rows]

    def plot(self) -> Figure:
        return frontier_plot(self.rows, self.threads)


def _stock_files(
    base: Checkpoint, kinds: Sequence[str], calibration: str | Path, windows: int, context: int
) -> dict[str, ModelFile]:
    text = read_text(Path(calibration).expanduser(), MAX_TEXT_MIB)
    importance = importance_matrix(floats := float16_file(base), text, windows, context)
    return {kind: open_gguf(quantized_file(floats, importance, kind)) for kind in kinds}


def _checked_types(types: Sequence[str], labels: Mapping[str, object], calibration: str | Path | None) -> list[str]:
    kinds = [str(kind).upper() for kind in ([types] if isinstance(types, str) else types)]
    if wrong := [kind for kind in kinds if not re.fullmatch(r"[A-Z]\w+", kind, re.ASCII) or kind in labels]:
        raise InputError(
            f"{wrong[0]!r} is no type, or also labels a model", "Give types such as Q4_K_M, and other labels"
        )
    if kinds and calibration is None:
        raise InputError("llama.cpp's types need an importance matrix", "Give a calibration text, or types=()")
    if not kinds and not labels:
        raise InputError("There is nothing to compare", "Give models or types")
    return kinds


@torch.no_grad()
def compare(
    base: str | Path,
    text: str | Path,
    models: Mapping[str, str | Path] | None = None,
    *,
    calibration: str | Path | None = None,
    types: Sequence[str] = USUAL_TYPES,
    calibration_windows: int = 128,
    windows: int = 32,
    context: int = 512,
    threads: int = 1,
    rounds: int = 5,
) -> Comparison:
    """Makes llama.cpp's `types` of the float checkpoint `base`, with an importance matrix from `calibration`, and packs
    `models`, which are checkpoints or GGUFs by their labels. Each file is scored on `text`, and its decoding is timed.
    """
    for name, value in (("windows", windows), ("calibration_windows", calibration_windows)):
        check_count(name, value, 1, MAX_WINDOWS)
    check_count("context", context, 2, MAX_CONTEXT)
    check_count("threads", threads, 1, 256)
    check_count("rounds", rounds, 1, 1000)
    if not isinstance(models := {} if models is None else models, Mapping):
        raise InputError("The models have no labels", 'Give a mapping, as in {"2 bits": "w2"}')
    kinds, kcfg = _checked_types(types, models, calibration), Kcfg.chosen(None)
    conditions, checkpoint = conditions_for("host", kcfg, None, threads, rounds), float_checkpoint(base)
    tokens = text_windows(checkpoint, Path(text).expanduser(), context, windows)
    files = {label: loadable_model(str(model), kcfg, PackOptions()) for label, model in models.items()}
    for file in files.values():
        check_related(file, checkpoint)
    if kinds and calibration:
        files |= _stock_files(checkpoint, kinds, calibration, calibration_windows, context)
    rows = []
    for (label, file), rate in zip(files.items(), decoding_rates(conditions, list(files.values())), strict=True):
        runs = {"float": float_predictions(checkpoint, tokens)}
        runs["scored"] = file_predictions(file, tokens, conditions.tuning.table_bits)
        perplexities, divergences = score(runs, tokens)
        rows.append(
            {
                "label": label,
                "runtime": "tmac" if file.layouts else "llama.cpp",
                "size_mib": sum(path.stat().st_size for path in file.files) / 2**20,
                **asdict(divergences["float", "scored"]),
                "perplexity": perplexities["scored"],
                "tokens_per_second": rate,
                "file": file.path,
            }
        )
    return Comparison(rows=rows, float_perplexity=perplexities["float"], threads=threads)
