"""Plots rows of results under the limits that the measured read bandwidth and int8 peak set."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from tmac_py.base.files import replacing
from tmac_py.bench.results import Row


def plot_roofline(rows: Sequence[Row], title: str, output: Path) -> None:
    points: dict[str, set[tuple[float, float]]] = {}
    for row in rows:
        for name, nbytes, us in (
            ("tmac", row.bytes, row.time_us),
            (row.baseline, row.baseline_bytes, row.baseline_time_us),
        ):
            points.setdefault(name, set()).add((row.operations / nbytes, row.operations / us / 1000))
    intensities, speeds = zip(*(point for own in points.values() for point in own), strict=True)
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    left, right, top = min(intensities) / 2, max(intensities) * 2, max(speeds)
    if reads := [row.read_gb_per_second for row in rows if row.read_gb_per_second]:
        read = statistics.median(reads)
        axes.plot([left, right], [left * read, right * read], color="gray", label=f"reading, {read:.1f} GB/s")
    peaks = [row.peak_gop_per_second for row in rows if row.peak_gop_per_second]
    name, limit = ("int8 peak", statistics.median(peaks)) if peaks else ("fastest seen", top)
    axes.axhline(limit, color="gray", linestyle=":", label=f"{name}, {limit:.0f} GOP/s")
    for name, own in points.items():
        axes.scatter([x for x, _ in own], [y for _, y in own], label=name)
    axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(min(speeds) / 2, max(top, limit) * 2))
    axes.set(xlabel="operations for each byte of weights", ylabel="GOP/s")
    axes.set_title(title + " (emulated: no measure of speed)" * rows[0].emulated, parse_math=False)
    axes.legend(loc="lower right")
    with replacing(output) as temporary:
        figure.savefig(temporary, format=output.suffix[1:].lower(), dpi=130)
