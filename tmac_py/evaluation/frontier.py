"""KL divergence against the size of the file, and against decoding speed."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from tmac_py.base.tabular import Record

_STYLES = {"tmac": ("o", "tab:blue"), "llama.cpp": ("s", "tab:orange")}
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


def frontier_plot(rows: Sequence[Record], threads: int) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    names = {
        "size_mib": "The file, MiB",
        "tokens_per_second": f"Decoding, tokens/s on {threads} thread{'s' * (threads > 1)}",
    }
    for axes, (key, name) in zip(figure.subplots(1, 2, sharey=True), names.items(), strict=True):
        for runtime, (marker, colour) in _STYLES.items():
            if own := [row for row in rows if row["runtime"] == runtime]:
                heights = [max(row["kl_divergence"], _LEAST_KL) for row in own]
                axes.plot([row[key] for row in own], heights, marker, color=colour, label=runtime)
        axes.set(xlabel=name, yscale="log")
        axes.margins(x=0.25, y=0.1)
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=FormatStrFormatter("%g"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("KL divergence from the float model")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.draw_without_rendering()
    for axes, key in zip(figure.axes, names, strict=True):
        places = [(row[key], max(row["kl_divergence"], _LEAST_KL)) for row in rows]
        _label(
            axes, [(str(row["label"]), at, _STYLES[row["runtime"]][1]) for row, at in zip(rows, places, strict=True)]
        )
    return figure
