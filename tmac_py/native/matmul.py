"""x @ W.T on the generated kernels."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmac_py.codegen.defaults import default_kernels
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import KernelFormat
from tmac_py.columns import as_plain
from tmac_py.devices.local import host_isa
from tmac_py.errors import InputError
from tmac_py.intn import tensor
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.layout import Layout, smallest_bm
from tmac_py.intn.tuned import tuned_kernels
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


def prepare(weight: QuantizedWeight, isa: Isa, kcfg: Kcfg | None = None) -> Matrix:
    layout, int_n = padded_int_n(weight)
    format = KernelFormat.of(layout.spec)
    kernels = frozenset(default_kernels(isa, format) | {k for k in tuned_kernels(kcfg, isa) if k.format == format})
    if kcfg is None:
        return Matrix(isa, kernels, layout, int_n)
    with tempfile.TemporaryDirectory(prefix="tmac-") as scratch:
        plain = Path(scratch, "kcfg.ini")
        plain.write_text(kcfg.text(), encoding="utf-8")
        return Matrix(isa, kernels, layout, int_n, plain)


def prepared(weight: QuantizedWeight, kcfg: str | Path | None) -> Matrix:
    """Repacks on first use, and again when the kcfg changes."""
    path = kcfg or os.environ.get("TMAC_KCFG_FILE")
    stamp = (path, Path(path).exists() and Path(path).stat().st_mtime_ns) if path else None
    known = _prepared.get(weight)
    if known is None or known[0] != stamp:
        known = _prepared[weight] = stamp, prepare(weight, host_isa(), Kcfg.read(Path(path)) if path else None)
    return known[1]


def matmul(
    x: ArrayLike, w: QuantizedWeight, *, threads: int | None = None, kcfg: str | Path | None = None
) -> NDArray[np.float32]:
    """x @ W.T in float32, for x of shape (K,) or (..., K). A token with NaN or infinity gives NaN.

    The first call with a weight repacks it, and the first with a format generates its kernels. `threads` defaults
    to the cores that the process may use. `kcfg`, or else TMAC_KCFG_FILE, names tuned schedules.
    """
    x = checked_activations(x, w)
    rows, matrix = len(w.codes), prepared(w, kcfg)
    if threads is None:
        threads = max(1, min(len(os.sched_getaffinity(0)), MAX_THREADS, x.size * rows // _WORK_PER_THREAD))
    elif not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads is {threads!r}", f"Give a whole number from 1 to {MAX_THREADS}")
    y = matrix.multiply(x, int(threads))
    return y if matrix.spec.rows == rows else np.ascontiguousarray(y[..., :rows])
