"""Quality against size, and against speed."""

from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from tmac_py.errors import InputError

_AXES = {"size_mib": "Checkpoint, MiB", "speedup": "Decoding speed of the quantized layers, over the peer's"}
_KEYS = ("method", "bits", "perplexity", *_AXES)
_HEIGHT = 30  # times the best perplexity; a ruined model would flatten the rest


def plot(rows: Iterable[Mapping[str, Any]], float_perplexity: float | None = None, peer: str = "Q4_0") -> Figure:
    """A line for each `method`, through rows that also have `bits`, `perplexity`, `size_mib` and `speedup`."""
    rows = list(rows)
    if not rows or any(key not in row for row in rows for key in _KEYS):
        raise InputError("The rows cannot be plotted", f"Give at least one, each with {', '.join(_KEYS)}")
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    best = min(float_perplexity or float("inf"), *(row["perplexity"] for row in rows))
    top = min(_HEIGHT * best, 1.4 * max(row["perplexity"] for row in rows))
    for axes, (key, label) in zip(figure.subplots(1, 2, sharey=True), _AXES.items(), strict=True):
        for method in dict.fromkeys(row["method"] for row in rows):
            own = sorted((row for row in rows if row["method"] == method), key=lambda row: row["bits"])
            (line,) = axes.plot([row[key] for row in own], [row["perplexity"] for row in own], "o-", label=method)
            for row in own:
                is_above = row["perplexity"] > top
                text = f"{row['bits']:.3g} bits" + f": {row['perplexity']:,.0f} \u2191" * is_above
                place = (row[key], top / 1.35 if is_above else row["perplexity"])
                axes.annotate(text, place, (4, 3), textcoords="offset points", fontsize=8, color=line.get_color())
        if float_perplexity:
            axes.axhline(float_perplexity, color="grey", linestyle=":", label="float")
        axes.set(xlabel=label.replace("the peer", peer), yscale="log", ylim=(best / 1.15, top))
        axes.margins(x=0.2)
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), major_formatter=ScalarFormatter())
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("Perplexity")
    figure.axes[0].legend(fontsize=8)
    return figure
