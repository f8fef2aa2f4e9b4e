"""A quantized matrix in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.base.errors import InputError
from tmac_py.values.scale_format import Levels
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
    return _checked_finite(name, array)


def _checked_finite(name: str, array: Array) -> Array:
    with np.errstate(over="ignore"):
        if array.dtype.kind in "cOSU" or not np.isfinite(array.astype(np.float32)).all():
            raise InputError(f"Some {name} are not finite float32 numbers", "Check where they came from")
    return array


def kind_of_levels(shape: tuple[int, ...], rows: int, bits: int) -> Levels:
    """The kind of a table of levels with this shape. Raises for a shape that no kind has."""
    if bits == 8:
        raise InputError("8-bit codes cannot have levels", "Use 1, 2, 3 or 4 bits")
    if shape == (1 << bits,):
        return Levels.OF_MATRIX
    if bits == 2 and shape == (rows, 4):
        return Levels.OF_ROWS
    for_rows = f", or ({rows}, 4) for each row" if bits == 2 else ". Only at 2 bits may each row have its own"
    raise InputError(
        f"The levels have shape {shape}, and the codes {bits} bits",
        f"Give levels of shape ({1 << bits},) for the matrix{for_rows}",
    )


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

    With `levels`, W = scale * (levels[code] - zero_point), and zero points of None stand for 0. Their shape is
    (2**bits,), or at 2 bits (M, 4) for a table in each row. They may be in any order.
    """

    codes: NDArray[np.uint8]
    scales: Array
    zero_points: Array
    bits: int
    g_idx: Array | None
    levels: Array | None

    def __init__(
        self,
        codes: ArrayLike,
        scales: ArrayLike,
        zero_points: ArrayLike | None,
        bits: int,
        *,
        g_idx: ArrayLike | None = None,
        levels: ArrayLike | None = None,
    ) -> None:
        codes = checked_codes(codes, bits)
        shape = codes.shape if g_idx is None else (len(codes), 0)  # any number of groups divides no columns
        scales = checked_groups("scales", scales, shape)
        if zero_points is None:
            zero_points = np.full(scales.shape, 1 << (int(bits) - 1) if levels is None else 0, np.uint8)
        zero_points = checked_groups("zero points", zero_points, shape, scales.shape[1])
        arrays = {"codes": codes, "scales": scales, "zero_points": zero_points}
        if g_idx is not None:
            arrays["g_idx"] = _checked_g_idx(np.asarray(g_idx), codes.shape[1], scales.shape[1])
        if levels is not None:
            kind_of_levels((table := np.asarray(levels)).shape, len(codes), int(bits))
            arrays["levels"] = _checked_finite("levels", table)
        self.__setstate__({"bits": int(bits), "g_idx": None} | arrays)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """pickle and deepcopy make writable arrays. An older pickle has no levels."""
        vars(self)["levels"] = None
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

    def _levels_of_codes(self) -> NDArray[np.float32]:
        if self.levels is None:
            return self.codes.astype(np.float32)
        levels = self.levels.astype(np.float32)
        return levels[self.codes] if levels.ndim == 1 else np.take_along_axis(levels, self.codes, axis=1)

    def dequantize(self) -> NDArray[np.float32]:
        if self.g_idx is not None:
            scales, zero_points = (x.astype(np.float32)[:, self.g_idx] for x in (self.scales, self.zero_points))
            return np.asarray((self._levels_of_codes() - zero_points) * scales, np.float32)
        grouped = self._levels_of_codes().reshape(*self.scales.shape, -1)  # [row, group, column]
        grouped -= self.zero_points.astype(np.float32)[..., None]
        grouped *= self.scales.astype(np.float32)[..., None]
        return grouped.reshape(self.shape)

    def __repr__(self) -> str:
        levels = "" if self.levels is None else f", levels {self.levels.shape}"
        return f"QuantizedWeight({self.shape[0]} x {self.shape[1]}, {self.bits} bits, group {self.group_size}{levels})"


def rows_of(weight: QuantizedWeight, rows: slice | list[int] | Array) -> QuantizedWeight:
    arrays = weight.codes[rows], weight.scales[rows], weight.zero_points[rows]
    levels = weight.levels if weight.levels is None or weight.levels.ndim == 1 else weight.levels[rows]
    return QuantizedWeight(*arrays, weight.bits, g_idx=weight.g_idx, levels=levels)


def joined_rows(weights: Sequence[QuantizedWeight]) -> QuantizedWeight:
    """Stacks the weights' rows. They have the same groups, and the same levels unless each row has its own."""
    first = weights[0]
    codes, scales, zero_points = (
        np.concatenate([getattr(x, part) for x in weights]) for part in ("codes", "scales", "zero_points")
    )
    levels = first.levels
    if levels is not None and levels.ndim == 2:
        levels = np.concatenate([np.asarray(x.levels) for x in weights])
    return QuantizedWeight(codes, scales, zero_points, first.bits, g_idx=first.g_idx, levels=levels)


def spec_of(weight: QuantizedWeight) -> WeightSpec:
    """The spec of a plain weight, as `columns.as_plain` makes it."""
    (rows, cols), bits = weight.shape, weight.bits
    levels = Levels.EVEN if weight.levels is None else kind_of_levels(weight.levels.shape, rows, bits)
    zeros = bool((weight.zero_points != (0 if levels else 1 << (bits - 1))).any())
    return WeightSpec(rows=rows, cols=cols, bits=bits, group_size=weight.group_size, zeros=zeros, levels=levels)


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
