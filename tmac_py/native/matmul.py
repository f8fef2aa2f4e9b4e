"""x @ W.T on the generated kernels."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import KernelFormat, checked_table_bits
from tmac_py.columns import as_plain
from tmac_py.devices.local import host_isa
from tmac_py.errors import InputError
from tmac_py.intn import tensor
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.layout import Layout, smallest_bm
from tmac_py.intn.tuned import kernels_for
from tmac_py.native.library import Matrix
from tmac_py.weights import QuantizedWeight, checked_activations, spec_of

MAX_THREADS = 256
_WORK_PER_THREAD = 1 << 20  # multiply-adds; under this, waking a thread costs more than it saves

_prepared: WeakKeyDictionary[QuantizedWeight, tuple[object, Matrix]] = WeakKeyDictionary()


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
    scales, zeros = (np.pad(x, (rows, (0, 0))) for x in (weight.scales.astype(np.float32), tensor.zeros_of(weight)))
    packed = tensor.pack(codes, scales, zeros if spec.zeros else None, spec.bits, layout.bm, layout.kfactor)
    return layout, tensor.with_map(packed, inputs)


def matrix_of(layout: Layout, int_n: NDArray[np.uint8], isa: Isa, kcfg: Kcfg | None) -> Matrix:
    kernels = frozenset(kernels_for(kcfg, isa, {KernelFormat.of(layout.spec)}))
    if kcfg is None:
        return Matrix(isa, kernels, layout, int_n)
    with tempfile.TemporaryDirectory(prefix="tmac-") as scratch:
        plain = Path(scratch, "kcfg.ini")
        plain.write_text(kcfg.text(), encoding="utf-8")
        return Matrix(isa, kernels, layout, int_n, plain)


def prepare(weight: QuantizedWeight, isa: Isa, kcfg: Kcfg | None = None) -> Matrix:
    return matrix_of(*padded_int_n(weight), isa, kcfg)


def chosen_kcfg(path: str | Path | None, table_bits: int | None) -> Kcfg | None:
    kcfg = Kcfg.chosen(Path(path) if path else None)
    return kcfg if table_bits is None else (kcfg or Kcfg({})).with_table_bits(checked_table_bits(table_bits))


def prepared(weight: QuantizedWeight, kcfg: str | Path | None, table_bits: int | None = None) -> Matrix:
    """Repacks on first use, and again when the kcfg or the tables change."""
    path = kcfg or os.environ.get("TMAC_KCFG_FILE")
    stamp = (path, path and Path(path).exists() and Path(path).stat().st_mtime_ns, table_bits)
    known = _prepared.get(weight)
    if known is None or known[0] != stamp:
        known = _prepared[weight] = stamp, prepare(weight, host_isa(), chosen_kcfg(path, table_bits))
    return known[1]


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
    rows, matrix = len(w.codes), prepared(w, kcfg, table_bits)
    if threads is None:
        threads = max(1, min(len(os.sched_getaffinity(0)), MAX_THREADS, x.size * rows // _WORK_PER_THREAD))
    elif not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads is {threads!r}", f"Give a whole number from 1 to {MAX_THREADS}")
    y = matrix.multiply(x, int(threads))
    return y if matrix.spec.rows == rows else np.ascontiguousarray(y[..., :rows])
