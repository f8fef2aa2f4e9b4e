"""What a comparison found, as a table, as JSON and as a plot."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from matplotlib.figure import Figure

from tmac_py.base.errors import InputError
from tmac_py.base.tabular import Record, Tabular
from tmac_py.evaluation.frontier_plot import frontier_plot

_SPEEDS = {"tokens_per_second": "Decoding", "prompt_tokens_per_second": "Prefill"}
_COLUMNS = {
    "label": ("file", "{}"),
    "made_by": ("made by", "{}"),
    "size_mib": ("MiB", "{:.1f}"),
    "memory_mib": ("memory, MiB", "{:.0f}"),
    "kl_divergence": ("KL", "{:.4g}"),
    "top1_agreement": ("top-1", "{:.1%}"),
    "perplexity": ("perplexity", "{:.2f}"),
    "prompt_tokens_per_second": ("prefill, tokens/s", "{:.1f}"),
    "tokens_per_second": ("decode, tokens/s", "{:.1f}"),
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison(Tabular):
    rows: list[Record]
    """docs/evaluating.md lists their keys. What was not measured is None."""
    float_perplexity: float
    """The reference's."""
    threads: int
    reference: str = "the float model"
    emulated: bool = False
    notes: Sequence[str] = ()
    """Where and how each figure was found, in words."""
    conditions: Record = field(default_factory=dict)
    """The same, for programs."""

    def records(self) -> list[Record]:
        return self.rows

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"rows": [row | {"file": str(row["file"])} for row in self.rows]}

    def _title(self) -> str:
        return "\n".join(self.notes)

    def _measured(self, key: str) -> bool:
        return any(row.get(key) is not None for row in self.rows)

    def _shown(self) -> list[Record]:
        def cell(row: Record, key: str, style: str) -> str:
            return "reference" * (key == "kl_divergence") if row[key] is None else style.format(row[key])

        columns = {key: column for key, column in _COLUMNS.items() if self._measured(key)}
        return [{name: cell(row, key, style) for key, (name, style) in columns.items()} for row in self.rows]

    def plot(self, against: Sequence[str] = ("size_mib", *_SPEEDS)) -> Figure:
        """KL divergence, with a panel for each of these keys that was measured."""
        how = f"tokens/s on {self.threads} thread{'s' * (self.threads > 1)}"
        how += "\n(emulated: no measure of speed)" * self.emulated
        names = {"size_mib": "The file, MiB", "memory_mib": "The weights and the KV cache, MiB"}
        names |= {key: f"{phase}, {how}" for key, phase in _SPEEDS.items()}
        keys = [against] if isinstance(against, str) else against
        if not set(keys) <= set(names) or not any(map(self._measured, keys)):
            known = ", ".join(filter(self._measured, names))
            raise InputError(f"KL divergence cannot be plotted against {against!r}", f"Give some of {known}")
        return frontier_plot(self.rows, {key: names[key] for key in keys if self._measured(key)}, self.reference)
