"""Quality against size, and against speed."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from tmac_py.base.errors import InputError

_AXES = {"size_mib": "Checkpoint, MiB", "speedup": "Decoding speed of the quantized layers, over the peer's"}
_KEYS = ("method", "bits", "perplexity", *_AXES)
_HEIGHT = 30  # times the best perplexity; a ruined model would flatten the rest

_SAME_COLUMN = 0.03  # relative distance
_BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}


def _label_points(axes: Axes, rows: list[Mapping[str, Any]], key: str, top: float) -> None:
    """A column of points with one width gets one label, over its highest. Points above `top` are given in words."""
    style: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": 8, "bbox": _BACKING}
    for row in rows:
        column = [x for x in rows if x["bits"] == row["bits"] and math.isclose(x[key], row[key], rel_tol=_SAME_COLUMN)]
        higher = [other for other in column if other["perplexity"] > row["perplexity"]]
        width = f"{row['bits']:.3g} bits"
        if row["perplexity"] > top:
            text = f"{row['method']}, {width}:\n{row['perplexity']:,.0f} \u2191"
            axes.annotate(text, (row[key], top), (0, -24 * len(higher) - 24), **style)
        elif all(other["perplexity"] > top for other in higher):
            axes.annotate(width, (row[key], row["perplexity"]), (0, 7), **style)


def plot(rows: Iterable[Mapping[str, Any]], float_perplexity: float | None = None, peer: str = "Q4_0") -> Figure:
    """A line for each `method`, through rows that also have `bits`, `perplexity`, `size_mib` and `speedup`."""
    rows = list(rows)
    if not rows or any(key not in row for row in rows for key in _KEYS):
        raise InputError("The rows cannot be plotted", f"Give at least one, each with {', '.join(_KEYS)}")
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    best = min(float_perplexity or float("inf"), *(row["perplexity"] for row in rows))
    top = 1.6 * max((row["perplexity"] for row in rows if row["perplexity"] <= _HEIGHT * best), default=best)
    for axes, (key, label) in zip(figure.subplots(1, 2, sharey=True), _AXES.items(), strict=True):
        for method in dict.fromkeys(row["method"] for row in rows):
            own = sorted((row for row in rows if row["method"] == method), key=lambda row: row["bits"])
            axes.plot([row[key] for row in own], [row["perplexity"] for row in own], "o-", label=method)
        _label_points(axes, rows, key, top)
        if float_perplexity:
            axes.axhline(float_perplexity, color="grey", linestyle=":", label="float")
        axes.set(xlabel=label.replace("the peer", peer), yscale="log", ylim=(best / 1.15, top))
        axes.margins(x=0.2)
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 4, 6, 8)), major_formatter=ScalarFormatter())
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("Perplexity")
    figure.axes[0].legend(fontsize=8)
    return figure
