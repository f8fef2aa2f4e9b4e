"""A quantized matrix in memory."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.base.errors import InputError
from tmac_py.values.specs import WeightSpec

Array: TypeAlias = NDArray[Any]


def checked_codes(codes: ArrayLike, bits: int) -> NDArray[np.uint8]:
    array = np.asarray(codes)
    if array.ndim != 2 or array.dtype.kind not in "iub":
        raise InputError(
            f"The codes are {array.dtype} of shape {array.shape}", "Give integers of shape (rows, columns)"
        )
    WeightSpec(rows=array.shape[0], cols=array.shape[1], bits=4 if bits == 8 else bits, group_size=0, zeros=False)
    if array.min() < 0 or int(array.max()) >= 1 << bits:
        raise InputError(
            f"The codes span {array.min()} to {array.max()}, which {bits} bits cannot hold",
            f"Give codes from 0 to {(1 << bits) - 1}, or the right `bits`",
        )
    return np.ascontiguousarray(array, dtype=np.uint8)


def checked_groups(name: str, values: ArrayLike, shape: tuple[int, ...], groups: int | None = None) -> Array:
    """One finite real number for each group of each row of a matrix of this shape."""
    array, (rows, cols) = np.asarray(values), shape
    fits = array.ndim == 2 and array.shape[0] == rows and array.size > 0 and cols % array.shape[1] == 0
    if not fits or groups not in (None, array.shape[1]):
        raise InputError(
            f"The {name} have shape {array.shape}, and the codes {shape}",
            f"Give {name} of shape ({rows}, {groups or 'G'}), where {groups or 'G'} groups divide the {cols} columns",
        )
    with np.errstate(over="ignore"):
        if array.dtype.kind in "cOSU" or not np.isfinite(array.astype(np.float32)).all():
            raise InputError(f"Some {name} are not finite float32 numbers", "Check where they came from")
    return array


def _checked_g_idx(g_idx: Array, cols: int, groups: int) -> Array:
    if g_idx.shape != (cols,) or g_idx.dtype.kind not in "iu" or g_idx.min() < 0 or g_idx.max() >= groups:
        raise InputError(
            f"g_idx, {g_idx.dtype} of shape {g_idx.shape}, does not give each column a group",
            f"Give {cols} integers from 0 to {groups - 1}",
        )
    return g_idx.astype(np.int32)


def _frozen(array: Array) -> Array:
    # `matmul` keeps a repacked copy, which a later write would silently leave behind.
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class QuantizedWeight:
    """W = scale * (code - zero_point), with a scale and a zero point for each group of columns.

    `codes` is (M, K); `scales` and `zero_points` are (M, G). Zero points may be fractional, and None stands for
    2**(bits - 1). `bits` is 1, 2, 3, 4 or 8. Groups are even runs of columns, unless `g_idx`, of shape (K,), gives
    each column's group. The arrays are copied and read-only.
    """

    codes: NDArray[np.uint8]
    scales: Array
    zero_points: Array
    bits: int
    g_idx: Array | None

    def __init__(
        self,
        codes: ArrayLike,
        scales: ArrayLike,
        zero_points: ArrayLike | None,
        bits: int,
        *,
        g_idx: ArrayLike | None = None,
    ) -> None:
        codes = checked_codes(codes, bits)
        shape = codes.shape if g_idx is None else (len(codes), 0)  # any number of groups divides no columns
        scales = checked_groups("scales", scales, shape)
        if zero_points is None:
            zero_points = np.full(scales.shape, 1 << (int(bits) - 1), np.uint8)
        zero_points = checked_groups("zero points", zero_points, shape, scales.shape[1])
        arrays = {"codes": codes, "scales": scales, "zero_points": zero_points}
        if g_idx is not None:
            arrays["g_idx"] = _checked_g_idx(np.asarray(g_idx), codes.shape[1], scales.shape[1])
        vars(self).update({"bits": int(bits), "g_idx": None} | {name: _frozen(x) for name, x in arrays.items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """pickle and deepcopy make writable arrays."""
        vars(self).update({name: _frozen(x) if isinstance(x, np.ndarray) else x for name, x in state.items()})

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], self.codes.shape[1]

    @property
    def group_size(self) -> int:
        """Of the widest group."""
        return int(self.shape[1] // self.scales.shape[1] if self.g_idx is None else np.bincount(self.g_idx).max())

    def groups_of_columns(self) -> Array:
        return np.arange(self.shape[1]) // self.group_size if self.g_idx is None else self.g_idx

    def dequantize(self) -> NDArray[np.float32]:
        if self.g_idx is not None:
            scales, zero_points = (x.astype(np.float32)[:, self.g_idx] for x in (self.scales, self.zero_points))
            return np.asarray((self.codes - zero_points) * scales, np.float32)
        grouped = self.codes.reshape(*self.scales.shape, -1).astype(np.float32)  # [row, group, column]
        grouped -= self.zero_points.astype(np.float32)[..., None]
        grouped *= self.scales.astype(np.float32)[..., None]
        return grouped.reshape(self.shape)

    def __repr__(self) -> str:
        return f"QuantizedWeight({self.shape[0]} x {self.shape[1]}, {self.bits} bits, group {self.group_size})"


def rows_of(weight: QuantizedWeight, rows: slice | list[int]) -> QuantizedWeight:
    arrays = weight.codes[rows], weight.scales[rows], weight.zero_points[rows]
    return QuantizedWeight(*arrays, weight.bits, g_idx=weight.g_idx)


def spec_of(weight: QuantizedWeight) -> WeightSpec:
    """Of a plain weight, as columns.py makes it."""
    zeros = bool((weight.zero_points != 1 << (weight.bits - 1)).any())
    rows, cols = weight.shape
    return WeightSpec(rows=rows, cols=cols, bits=weight.bits, group_size=weight.group_size, zeros=zeros)


def checked_activations(x: ArrayLike, weight: QuantizedWeight) -> NDArray[np.float32]:
    if not isinstance(weight, QuantizedWeight):
        raise InputError(f"The weight is a {type(weight).__name__}", "Give a QuantizedWeight, after x")
    array = np.asarray(x)
    if array.ndim == 0 or array.shape[-1] != weight.shape[1] or array.dtype.kind in "cOSU":
        raise InputError(
            f"x is {array.dtype} of shape {array.shape}, and the weight has {weight.shape[1]} columns",
            f"Give real numbers of shape ({weight.shape[1]},) or (tokens, {weight.shape[1]})",
        )
    return np.asarray(array, np.float32, order="C") if array.flags.aligned else np.array(array, np.float32, order="C")
