"""The C runtime and the generated kernels as shared libraries, through ctypes."""

import ctypes
import functools
import weakref
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tmac_py import cache
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import Kernel
from tmac_py.errors import TmacError, cause_and_fix
from tmac_py.intn.layout import Layout
from tmac_py.native import objects, toolchain

_Error = ctypes.c_char * 1024
_SIGNATURES = {
    "tmac_cpu_lacks": (c_char_p, [c_char_p]),
    "tmac_matrix_new": (c_void_p, [POINTER(c_int32), c_void_p, c_void_p, c_char_p, c_char_p]),
    "tmac_matrix_free": (None, [c_void_p]),
    "tmac_matrix_multiply": (c_bool, [c_void_p, c_void_p, c_void_p, c_int64, c_int, c_void_p, c_char_p]),
    "tmac_matrix_report": (None, [c_void_p, c_char_p, c_size_t]),
}


def layout_fields(layout: Layout) -> tuple[int, ...]:
    """In the order of C's `tmac_layout`."""
    spec = layout.spec
    return spec.rows, spec.cols, spec.bits, spec.group_size, int(spec.zeros), layout.bm, layout.kfactor, layout.inputs


def _link(isa: Isa, inputs: list[Path], folder: Path) -> None:
    toolchain.run_cc(toolchain.library_target(isa.arch), "baseline", ["-shared", *inputs, "-o", "library.so"], folder)


@functools.cache
def _runtime(isa: Isa) -> ctypes.CDLL:
    name = f"libraries/runtime-{isa.name}-{objects.sources_digest()}"
    folder = cache.entry(name, lambda folder: _link(isa, objects.runtime_objects(isa, for_program=False), folder))
    library = ctypes.CDLL(str(folder / "library.so"))
    for symbol, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, symbol)
        function.restype, function.argtypes = result, arguments
    if feature := library.tmac_cpu_lacks(isa.name.encode()):
        raise TmacError(
            f"This CPU lacks {feature.decode()}, which the {isa.name} kernels need", "Use a CPU with AVX2 or NEON"
        )
    return library


@functools.cache
def _kernel_set(isa: Isa, kernels: frozenset[Kernel]) -> int:
    linked = objects.with_defaults(isa, kernels)
    name = f"libraries/kernels-{isa.name}-{cache.digest(linked, objects.sources_digest())}"
    folder = cache.entry(name, lambda folder: _link(isa, objects.kernel_objects(isa, linked, folder), folder))
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(str(folder / "library.so")), "tmac_linked_kernels"))


class Matrix:
    """An INT_N tensor, repacked for the kernels."""

    def __init__(
        self, isa: Isa, kernels: frozenset[Kernel], layout: Layout, int_n: NDArray[np.uint8], kcfg: Path | None = None
    ) -> None:
        assert int_n.nbytes == layout.nbytes and int_n.flags.c_contiguous
        self.spec, self._library = layout.spec, _runtime(isa)
        error, fields = _Error(), (c_int32 * 8)(*layout_fields(layout))
        path = bytes(kcfg) if kcfg else None
        self._handle = self._library.tmac_matrix_new(fields, int_n.ctypes.data, _kernel_set(isa, kernels), path, error)
        if not self._handle:
            raise TmacError(*cause_and_fix(error.value.decode(errors="replace")))
        weakref.finalize(self, self._library.tmac_matrix_free, self._handle).atexit = False

    def multiply(self, x: NDArray[np.float32], threads: int) -> NDArray[np.float32]:
        """`x` is contiguous, and its last axis has the matrix's width."""
        y = np.empty((*x.shape[:-1], self.spec.rows), np.float32)
        self.multiply_at(x.ctypes.data, y.ctypes.data, x.size // x.shape[-1], threads)
        return y

    def multiply_at(self, x: int, y: int, tokens: int, threads: int, openmp: object = None) -> None:
        """By the addresses of contiguous float32 arrays. `openmp` is C's `tmac_openmp`."""
        error = _Error()
        if not self._library.tmac_matrix_multiply(self._handle, x, y, tokens, threads, openmp, error):
            raise TmacError(*cause_and_fix(error.value.decode(errors="replace")))

    def report(self) -> str:
        """A line for each schedule that has run."""
        text = ctypes.create_string_buffer(4096)
        self._library.tmac_matrix_report(self._handle, text, len(text))
        return text.value.decode()
