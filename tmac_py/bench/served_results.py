"""The figures of `tmac bench --served`, and their table."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from tmac_py.bench.server_load import RoundResult
from tmac_py.devices.throttling import Throttling

FIGURES = {
    "first_token_seconds": "first token, s",
    "one_client": "one client, tokens/s",
    "four_clients": "four clients, tokens/s",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ServedRow:
    """Medians of the rounds, and of their ratios. A speedup over 1 is in tmac's favour."""

    text: str
    figure: str
    """One of FIGURES."""
    tmac: float
    over_no_speculation: float | None = None
    stock: float | None = None
    stock_flags: str | None = None
    speedup: float | None = None


@dataclass(frozen=True, slots=True)
class Endurance:
    """Tokens a second."""

    server: str
    first_minute: float
    last_minute: float
    vitals: Throttling


@dataclass(frozen=True, slots=True, kw_only=True)
class Served:
    """Its fields are the keys of `tmac bench --served --json`."""

    rows: list[ServedRow]
    endurance: list[Endurance]
    minutes: float
    emulated: bool
    cpus: str

    def __str__(self) -> str:
        head = ["text", "", "tmac", "over no drafts", "stock", "speedup", "stock's flags"]
        cells = [
            [x.text, FIGURES[x.figure], x.tmac, x.over_no_speculation, x.stock, x.speedup, x.stock_flags]
            for x in self.rows
        ]
        lines = [tabulate(cells, head, floatfmt=".2f")]
        for own in self.endurance:
            share = f" ({own.last_minute / own.first_minute:.0%})" if own.first_minute else ""
            rates = f"{own.first_minute:.1f} tokens/s at first, and {own.last_minute:.1f} at the end{share}"
            lines.append(
                "; ".join(filter(None, [f"{own.server} for {self.minutes:g} minutes: {rates}", str(own.vitals)]))
            )
        return "\n".join(lines)


def _median_ratio(tops: Sequence[float | None], bottoms: Sequence[float | None]) -> float | None:
    ratios = [top / bottom for top, bottom in zip(tops, bottoms, strict=True) if top and bottom]
    return statistics.median(ratios) if ratios else None


def _values(results: Sequence[RoundResult], figure: str) -> list[float | None]:
    return [getattr(result, figure) for result in results]


def best_flags(by_flags: Mapping[str, Sequence[RoundResult]], figure: str) -> str | None:
    """The stock flags with the best median for this figure, among those that ran in every round."""
    rounds = max(map(len, by_flags.values()), default=0)
    complete = {flags: results for flags, results in by_flags.items() if len(results) == rounds}
    found = {flags: list(filter(None, _values(results, figure))) for flags, results in complete.items()}
    medians = {flags: statistics.median(values) for flags, values in found.items() if values}
    return (min if figure == "first_token_seconds" else max)(medians, key=medians.__getitem__) if medians else None


def row_of(
    text: str, figure: str, ours: Sequence[RoundResult], stock: Mapping[str, Sequence[RoundResult]]
) -> ServedRow | None:
    """`stock` is by its flags. None if every answer was too short to time."""
    if not any(own := _values(ours, figure)):
        return None
    flags = best_flags(stock, figure)
    theirs = [None] * len(own) if flags is None else _values(stock[flags], figure)
    return ServedRow(
        text=text,
        figure=figure,
        tmac=statistics.median(filter(None, own)),
        over_no_speculation=_median_ratio(own, _values(ours, "without_speculation"))
        if figure == "one_client"
        else None,
        stock=None if flags is None else statistics.median(filter(None, theirs)),
        stock_flags=flags,
        speedup=_median_ratio(theirs, own) if figure == "first_token_seconds" else _median_ratio(own, theirs),
    )
