"""x @ W.T on the generated kernels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.base.errors import InputError
from tmac_py.base.system import allowed_cpus
from tmac_py.bindings.c_api import MAX_THREADS, Matrix
from tmac_py.bindings.repacked import known_matrix, repack
from tmac_py.formats.kcfg import Kcfg, kcfg_path
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.intn import tensor
from tmac_py.values.columns import as_plain
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import Layout, smallest_bm
from tmac_py.values.weights import QuantizedWeight, checked_activations, spec_of

_WORK_PER_THREAD = 1 << 20  # multiply-adds; under this, waking a thread costs more than it saves


def padded_int_n(weight: QuantizedWeight) -> tuple[Layout, NDArray[np.uint8]]:
    """INT_N holds rows in multiples of 8 to 32, and a single group may be padded to the kernels' 32 columns."""
    width, (weight, inputs) = weight.shape[1], as_plain(weight)
    spec = spec_of(weight)
    extra_rows = -spec.rows % (smallest_bm(spec.bits) // spec.bits)
    extra_cols = -spec.cols % 32 if spec.groups == 1 else 0
    spec = replace(
        spec, rows=spec.rows + extra_rows, cols=spec.cols + extra_cols, group_size=spec.group_size + extra_cols
    )
    KernelFormat.of(spec)
    if extra_cols:
        inputs = np.pad(np.arange(width, dtype=np.int32), (0, extra_cols), constant_values=-1)
    layout, rows = replace(Layout.default(spec), inputs=0 if inputs is None else width), (0, extra_rows)
    codes = np.pad(weight.codes, (rows, (0, extra_cols)))
    if weight.levels is not None:
        scales, zero_points = (np.pad(x, (rows, (0, 0))) for x in (weight.scales, weight.zero_points))
        levels = weight.levels if weight.levels.ndim == 1 else np.pad(weight.levels, (rows, (0, 0)), "edge")
        padded = QuantizedWeight(codes, scales, zero_points, spec.bits, levels=levels)
        return layout, tensor.with_map(tensor.pack_weight(padded, layout), inputs)
    scales, zeros = (np.pad(x, (rows, (0, 0))) for x in (weight.scales.astype(np.float32), tensor.zeros_of(weight)))
    packed = tensor.pack(codes, scales, zeros if spec.zeros else None, spec.bits, layout.bm, layout.kfactor)
    return layout, tensor.with_map(packed, inputs)


def repacked_weight(weight: QuantizedWeight, kcfg: str | Path | None, table_bits: int | None = None) -> Matrix:
    """Repacks on first use, and again when the kcfg or the tables change."""
    path = kcfg_path(kcfg)
    stamp = (path, path and path.exists() and path.stat().st_mtime_ns, table_bits)
    return known_matrix(weight, stamp) or repack(
        weight, stamp, *padded_int_n(weight), tuning_of(Kcfg.chosen(path), table_bits)
    )


def matmul(
    x: ArrayLike,
    w: QuantizedWeight,
    *,
    threads: int | None = None,
    kcfg: str | Path | None = None,
    table_bits: int | None = None,
) -> NDArray[np.float32]:
    """x @ W.T in float32, for x of shape (K,) or (..., K). A token with NaN or infinity gives NaN.

    The first call with a weight repacks it, and the first with a format generates its kernels. `threads` defaults
    to the cores that the process may use. `kcfg`, or else TMAC_KCFG_FILE, names tuned schedules. `table_bits` is
    8 or 16, and defaults to the kcfg's, or else 8.
    """
    x = checked_activations(x, w)
    rows, matrix = len(w.codes), repacked_weight(w, kcfg, table_bits)
    if threads is None:
        threads = max(1, min(len(allowed_cpus()), MAX_THREADS, x.size * rows // _WORK_PER_THREAD))
    elif not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads is {threads!r}", f"Give a whole number from 1 to {MAX_THREADS}")
    y = matrix.multiply(x, int(threads))
    return y if matrix.layout.spec.rows == rows else np.ascontiguousarray(y[..., :rows])
