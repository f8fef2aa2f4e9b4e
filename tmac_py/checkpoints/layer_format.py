"""The interface of a reader for one checkpoint format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.tensor_store import Stored, TensorStore
from tmac_py.values.columns import column_map
from tmac_py.values.rotation import Rotation
from tmac_py.values.scale_format import Levels
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import Array, QuantizedWeight

OTHER_RELEASE = "Use the model's GPTQ release, or its float weights with --bits"


@dataclass(frozen=True, slots=True, kw_only=True)
class LayerInfo:
    rows: int
    cols: int
    bits: int
    group_size: int
    """0 is one scale for the whole layer."""
    zeros: bool
    g_idx: Array | None = field(default=None, compare=False)
    """Only if the groups are scattered or uneven."""
    levels: Levels = Levels.EVEN
    shared_levels: tuple[float, ...] = ()
    """The table, if the whole layer has one."""

    def for_kernels(self) -> tuple[WeightSpec, int]:
        """The matrix that is stored, and a layout's `inputs`."""
        groups = self.cols // (self.group_size or self.cols) if self.g_idx is None else int(self.g_idx.max()) + 1
        inputs, halves = column_map(self.cols, groups, self.bits, self.g_idx), 1 + (self.bits == 8)
        spec = WeightSpec(
            rows=self.rows,
            cols=self.cols if inputs is None else len(inputs),
            bits=self.bits // halves,
            group_size=self.group_size if inputs is None else len(inputs) // halves // groups,
            zeros=self.zeros or halves == 2,
            levels=self.levels,
        )
        return spec, 0 if inputs is None else self.cols


def info_of_groups(module: str, cols: int, bits: int, zero_points: Array, g_idx: Array | None = None) -> LayerInfo:
    """For groups of one size. `zero_points` is [row, group]."""
    rows, groups = zero_points.shape
    is_even = g_idx is None or np.array_equal(np.sort(g_idx), np.arange(cols) // (cols // groups))
    if cols % groups or not is_even:
        raise InputError(f"Unsupported checkpoint: the {groups} groups of {module} differ in size", OTHER_RELEASE)
    zeros = bool((zero_points != 1 << (bits - 1)).any())
    return LayerInfo(rows=rows, cols=cols, bits=bits, group_size=cols // groups, zeros=zeros, g_idx=g_idx)


class LayerFormat(ABC):
    name: str
    producer = ""
    rotation: Rotation | None = None
    parts: tuple[str, ...]
    """The last words of the names of a quantized module's tensors. The first marks such a module."""
    raw_part = ""
    """The part whose bytes are codes, even where its type is a float."""

    def __init__(self, store: TensorStore) -> None:
        self.store = store

    def modules(self) -> list[str]:
        mark = f".{self.parts[0]}"
        return [name.removesuffix(mark) for name in self.store.index if name.endswith(mark)]

    def stored(self, module: str, part: str) -> Stored:
        if f"{module}.{part}" not in self.store.index:
            raise InputError(f"The checkpoint lacks {module}.{part}", "Download all of its files again")
        return self.store.index[f"{module}.{part}"]

    @abstractmethod
    def info(self, module: str) -> LayerInfo:
        """Runs every check that does not need the codes."""

    @abstractmethod
    def load(self, module: str) -> QuantizedWeight: ...
