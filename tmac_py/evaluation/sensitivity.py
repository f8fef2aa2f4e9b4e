"""What each layer costs at each width, and from that a plan of mixed widths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.base.tabular import Record, Tabular
from tmac_py.evaluation.layer_kl import estimated_kl
from tmac_py.model.argument import identify
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.open_checkpoint import float_checkpoint
from tmac_py.quantizers.calibration import shuffled_windows
from tmac_py.quantizers.knapsack import solve_knapsack
from tmac_py.quantizers.plan import Plan
from tmac_py.quantizers.recipe import Recipe, Training
from tmac_py.quantizers.widths import Shapes, Width, group_size_for, model_layers

BITS = (1, 2, 3, 4)
USUAL_WINDOWS = 16
_SHOWN = 12
_HEADER_BYTES = 160  # for each tensor in a safetensors file, at most


def _sizes(shapes: Shapes, group_size: int, by_size: bool) -> list[list[int]]:
    """[layer, width], in stored bytes or in bits of codes."""
    return [
        [Width(bits, group_size).stored_bytes(shape) if by_size else bits * math.prod(shape) for bits in BITS]
        for shape in shapes.values()
    ]


@dataclass(frozen=True, repr=False, kw_only=True)
class Sensitivity(Tabular):
    """It prints the most sensitive layers, and `records` has them all."""

    kl: dict[str, dict[int, float]]
    """For each layer and width: the KL divergence that quantizing only this layer is estimated to cause."""
    shapes: dict[str, tuple[int, int]]
    method: str
    group_size: int
    other_bytes: int
    """Of a checkpoint, apart from these layers."""

    def records(self) -> list[Record]:
        return [
            {"layer": name, "weights": math.prod(self.shapes[name])} | {f"kl_at_{bits}": x for bits, x in kl.items()}
            for name, kl in self.kl.items()
        ]

    def _title(self) -> str:
        what = f"Estimated KL divergence of each layer alone, by {self.method} in groups of {self.group_size}"
        return f"{what}; the worst {len(self._shown())} of {len(self.kl)}:"

    def _shown(self) -> list[Record]:
        return sorted(self.records(), key=lambda row: -row["kl_at_2"])[:_SHOWN]

    def plan(self, *, average_bits: float | None = None, size_mib: float | None = None) -> Plan:
        """The least sum of estimates within an average of the codes' bits, or a size of the checkpoint's weights.

        1 bit is used only where 2 do not fit: no other tool reads it, and the estimates are least sure there.
        """
        sizes, budget = _budget(self.shapes, self.group_size, self.other_bytes, average_bits, size_mib)
        first = int(sum(row[1] for row in sizes) <= budget)
        costs = np.array([[self.kl[name][bits] for bits in BITS] for name in self.shapes])
        chosen = solve_knapsack(np.array(sizes)[:, first:], costs[:, first:], budget)
        return Plan({name: BITS[first + x] for name, x in zip(self.shapes, chosen, strict=True)}, self.group_size)


def _budget(
    shapes: Shapes, group_size: int, other_bytes: int, average_bits: float | None, size_mib: float | None
) -> tuple[list[list[int]], int]:
    given: Sequence[float] = [value for value in (average_bits, size_mib) if value is not None]
    if len(given) != 1 or not isinstance(given[0], int | float) or not math.isfinite(given[0]):
        raise InputError("A plan needs one target", "Give a number as either --average-bits or --size")
    sizes = _sizes(shapes, group_size, by_size=size_mib is not None)
    least = sum(row[0] for row in sizes)
    budget = int(given[0] * least if size_mib is None else given[0] * 2**20 - other_bytes)
    if budget < least:
        smallest = (
            "an average of 1" if size_mib is None else f"{math.ceil((least + other_bytes) / 2**20 * 10) / 10} MiB"
        )
        raise InputError(f"No plan is as small as {given[0]}", f"Give at least {smallest}")
    return sizes, budget


class Study:
    """The constructor checks every argument, and `run` does the slow work."""

    def __init__(
        self, model: str | Path, text: str | Path, method: str, group_size: int | None, windows: int, context: int
    ) -> None:
        Recipe(method=method, windows=windows, context=context, seed=0, training=Training())
        if method not in ("rtn", "gptq"):
            raise InputError(f"{method} does not quantize one layer alone", "Use gptq, whose plans it takes too")
        self._checkpoint, self._method = float_checkpoint(identify(model)), method
        self._shapes = model_layers(self._checkpoint).shapes
        self._group_size = group_size_for(self._shapes, group_size)
        for name, shape in self._shapes.items():
            Width(1, self._group_size).check_fits(name, shape)
        self._windows = shuffled_windows(self._checkpoint, Path(text).expanduser(), context, 0)[:windows]
        stored = self._checkpoint.store.index
        others = [x for name, x in stored.items() if name.removesuffix(".weight") not in self._shapes]
        self._other_bytes = sum(x.nbytes for x in others) + _HEADER_BYTES * (len(others) + 4 * len(self._shapes))

    def check_target(self, average_bits: float | None, size_mib: float | None) -> None:
        _budget(self._shapes, self._group_size, self._other_bytes, average_bits, size_mib)

    def run(self) -> Sensitivity:
        blocks, widths = Blocks(self._checkpoint, self._windows.shape[1]), [Width(x, self._group_size) for x in BITS]
        kl = estimated_kl(blocks, self._windows, self._shapes, self._method, widths)
        return Sensitivity(
            kl={name: kl[name] for name in self._shapes},
            shapes=self._shapes,
            method=self._method,
            group_size=self._group_size,
            other_bytes=self._other_bytes,
        )


def sensitivity(
    model: str | Path,
    text: str | Path,
    *,
    method: str = "gptq",
    group_size: int | None = None,
    windows: int = USUAL_WINDOWS,
    context: int = 512,
) -> Sensitivity:
    """Of a float model, for "rtn" or "gptq". Give the calibration text, not the text that the result is judged on."""
    return Study(model, text, method, group_size, windows, context).run()
