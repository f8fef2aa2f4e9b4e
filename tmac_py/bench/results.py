"""From interleaved timings to a row of results."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from tmac_py.devices.throttling import Throttling
from tmac_py.formats.model_file import ModelFile
from tmac_py.values.layout import LayerShape

WHOLE_MODEL = "whole model"


@dataclass(slots=True)
class Samples:
    nbytes: int
    """The bytes that each sample reads."""
    nanoseconds: list[float] = field(default_factory=list)
    """One for each round."""

    @property
    def median(self) -> float:
        return statistics.median(self.nanoseconds)


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """Its fields are the keys of `tmac bench --json`. Ratios are medians over rounds; None is not measured."""

    shape: str
    """"ROWS x COLS", or "whole model"."""
    bits: int
    tokens: int
    threads: int
    baseline: str
    time_us: float
    baseline_time_us: float
    speedup: float
    speedup_quartiles: tuple[float, float]
    tokens_per_second: float
    baseline_tokens_per_second: float
    operations: int
    bytes: int
    baseline_bytes: int
    gb_per_second: float
    read_gb_per_second: float | None
    bandwidth_fraction: float | None
    emulated: bool
    peak_gop_per_second: float | None = None
    """The same cores' peak of int8 operations in registers. It is measured only for batches."""
    peak_fraction: float | None = None
    depth: int = 0
    """The tokens of context before a whole model's."""
    profile_us: dict[str, float] | None = None
    """Where a whole model's time goes, by kind of operation, the largest first."""
    cpus: str = ""
    vitals: Throttling | None = None
    """Read just after the measurement."""

    def columns(self) -> dict[str, object]:
        """The cells of this row in the printed table, by their headings."""
        columns = {
            "shape": self.shape,
            "bits": self.bits,
            "tokens": self.tokens,
            "threads": self.threads,
            "peer": self.baseline,
        }
        if self.shape == WHOLE_MODEL:
            columns |= {
                "depth": self.depth,
                "tokens/s": f"{self.tokens_per_second:.2f}",
                "peer's": f"{self.baseline_tokens_per_second:.2f}",
            }
        else:
            columns |= {"µs": f"{self.time_us:.1f}", "peer's": f"{self.baseline_time_us:.1f}"}
        return columns | {
            "speedup": f"{self.speedup:.2f}",
            "quartiles": "{:.2f}-{:.2f}".format(*self.speedup_quartiles),
            "GB/s": f"{self.gb_per_second:.1f}",
            "GOP/s": f"{self.operations / self.time_us / 1000:.0f}",
            "of bandwidth": f"{self.bandwidth_fraction:.0%}" if self.bandwidth_fraction else "-",
            "of int8 peak": f"{self.peak_fraction:.0%}" if self.peak_fraction else "-",
        }


def share_of_bytes(model: ModelFile) -> str:
    """The caption for a table of single shapes, whose speedups could be mistaken for the whole model's."""
    share = model.share_for_kernels
    return f"The kernels alone, on shapes that hold {share:.0%} of the bytes that a token is multiplied by:"


def _ratios(theirs: Samples, ours: Samples) -> list[float]:
    return [a / b for a, b in zip(theirs.nanoseconds, ours.nanoseconds, strict=True)]


def make_row(
    layers: Sequence[LayerShape],
    tokens: int,
    threads: int,
    baseline: str,
    ours: Samples,
    theirs: Samples,
    read: Samples | None,
    is_emulated: bool,
    operations: int | None = None,
    peaks: Sequence[float] = (),
) -> Row:
    """`layers` has every matrix of one sample. Unless `operations` is given, each is multiplied by all tokens.
    `peaks` has the int8 peak in each round, in GOP/s."""
    operations = operations or 2 * tokens * sum(layer.spec.rows * layer.width for layer in layers)
    shares = [operations / taken / peak for taken, peak in zip(ours.nanoseconds, peaks, strict=False)]
    speedups = _ratios(theirs, ours)
    low, _, high = statistics.quantiles(speedups, method="inclusive") if len(speedups) > 1 else speedups * 3
    return Row(
        shape=f"{layers[0].spec.rows} x {layers[0].width}" if len(layers) == 1 else WHOLE_MODEL,
        bits=statistics.mode(layer.bits for layer in layers),
        tokens=tokens,
        threads=threads,
        baseline=baseline,
        time_us=ours.median / 1000,
        baseline_time_us=theirs.median / 1000,
        speedup=statistics.median(speedups),
        speedup_quartiles=(low, high),
        tokens_per_second=tokens * 1e9 / ours.median,
        baseline_tokens_per_second=tokens * 1e9 / theirs.median,
        operations=operations,
        bytes=ours.nbytes,
        baseline_bytes=theirs.nbytes,
        gb_per_second=ours.nbytes / ours.median,
        read_gb_per_second=read.nbytes / read.median if read else None,
        bandwidth_fraction=statistics.median(_ratios(read, ours)) * ours.nbytes / read.nbytes if read else None,
        emulated=is_emulated,
        peak_gop_per_second=statistics.median(peaks) if peaks else None,
        peak_fraction=statistics.median(shares) if shares else None,
    )
