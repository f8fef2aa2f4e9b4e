"""KL divergence against the size of each file, and against its speed."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from tmac_py.base.tabular import Record
from tmac_py.base.text import printable

_STYLES = {"tmac": ("o", "tab:blue"), "llama-quantize": ("s", "tab:orange")}
_SPARE_STYLES = (("^", "tab:green"), ("D", "tab:purple"), ("v", "tab:red"), ("P", "tab:brown"))
_REFERENCE_STYLE: dict[str, Any] = {"color": "gray", "linestyle": ":"}
_LEAST_KL = 1e-5  # the axis is logarithmic
_PLACES = [(side * 7, rise) for rise in (0, 10, -10, 20, -20, 30, -30) for side in (1, -1)]  # in points


def _label(axes: Axes, points: Sequence[tuple[str, tuple[float, float], str]]) -> None:
    """Each text goes to the nearest place that is free."""
    taken = [Bbox([axes.transData.transform(at)] * 2).padded(4) for _, at, _ in points]
    for text, at, colour in points:
        label = axes.annotate(text, at, _PLACES[0], textcoords="offset points", color=colour, parse_math=False)
        label.set(va="center", fontsize=8)
        for place in _PLACES:
            label.set(position=place, ha="left" if place[0] > 0 else "right")
            box = label.get_window_extent()
            if not box.count_overlaps(taken) and axes.bbox.count_contains(box.corners()) == 4:
                break
        if abs(place[1]) > 10:
            axes.annotate("", at, place, textcoords="offset points", arrowprops={"arrowstyle": "-", "color": colour})
        taken.append(box)


def _styles(rows: Sequence[Record]) -> dict[str, tuple[str, str]]:
    """A marker and a colour for each maker."""
    spare = cycle(_SPARE_STYLES)
    return {maker: _STYLES.get(maker) or next(spare) for maker in dict.fromkeys(row["made_by"] for row in rows)}


def _points(rows: Sequence[Record], key: str) -> list[tuple[Record, tuple[float, float]]]:
    scored = (row for row in rows if row[key] is not None and row["kl_divergence"] is not None)
    return [(row, (row[key], max(row["kl_divergence"], _LEAST_KL))) for row in scored]


def _draw(axes: Axes, rows: Sequence[Record], key: str, styles: Mapping[str, tuple[str, str]]) -> None:
    for row, at in _points(rows, key):
        marker, colour = styles[row["made_by"]]
        axes.plot(*at, marker, color=colour)
    for row in rows:
        if row["kl_divergence"] is None and row[key] is not None:  # the reference, whose 0 the axis does not have
            axes.axvline(row[key], **_REFERENCE_STYLE)
    axes.set(yscale="log")
    axes.margins(x=0.25, y=0.1)
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)


def frontier_plot(rows: Sequence[Record], names: Mapping[str, str], reference: str) -> Figure:
    """A panel for each key of the rows that `names` has."""
    figure = Figure(figsize=(max(7, 5 * len(names)), 4.2 + 0.1 * max(0, len(rows) - 12)), layout="constrained")
    panels = dict(zip(names, figure.subplots(1, len(names), sharey=True, squeeze=False)[0], strict=True))
    styles = _styles([row for row in rows if row["kl_divergence"] is not None])
    for key, axes in panels.items():
        _draw(axes, rows, key, styles)
        axes.set_xlabel(names[key])
    figure.axes[0].set_ylabel(f"KL divergence from\n{printable(reference)}", parse_math=False)
    marks = {f"Made by {maker}": Line2D([], [], marker=x, color=y, linestyle="") for maker, (x, y) in styles.items()}
    marks |= {
        f"The reference, {x['label']}": Line2D([], [], **_REFERENCE_STYLE) for x in rows if x["kl_divergence"] is None
    }
    legend = figure.legend(marks.values(), map(printable, marks), loc="outside upper center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.draw_without_rendering()
    for key, axes in panels.items():
        _label(axes, [(printable(str(x["label"])), at, styles[x["made_by"]][1]) for x, at in _points(rows, key)])
    return figure
