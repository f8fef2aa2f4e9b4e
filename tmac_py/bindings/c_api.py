"""kernels/include/tmac.h, through ctypes."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import POINTER, Structure, byref, c_char, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
from numpy.typing import NDArray

from tmac_py.base.errors import Fault
from tmac_py.base.text import capitalised
from tmac_py.codegen.kernel_set import KernelSet, kernels_for
from tmac_py.compiler.libraries import kernels_file, runtime_file
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_sections
from tmac_py.values.block_types import source_number
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import Layout
from tmac_py.values.tuning import Tuning

MAX_THREADS = 256


class Error(Structure):
    _fields_ = (("status", c_int), ("cause", c_char * 768), ("fix", c_char * 256))

    def as_fault(self, runtime: ctypes.CDLL) -> Fault:
        cause, fix = (text.decode(errors="replace") for text in (self.cause, self.fix))
        return Fault(runtime.tmac_status_name(self.status).decode(), capitalised(cause), fix)


class Options(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("isa", c_char_p),
        ("kcfg_path", c_char_p),
        ("kcfg_text", c_char_p),
        ("table_bits", c_int32),
        ("on_fallback", c_void_p),
        ("context", c_void_p),
    )


_ERROR, _HANDLE = POINTER(Error), POINTER(c_void_p)
_SIGNATURES = {
    "tmac_status_name": (c_char_p, [c_int]),
    "tmac_runtime_new": (c_int, [c_void_p, POINTER(Options), _HANDLE, _ERROR]),
    "tmac_runtime_free": (None, [c_void_p]),
    "tmac_plan_report": (None, [c_void_p, c_char_p, c_size_t]),
    "tmac_matrix_new": (c_int, [c_void_p, POINTER(c_int32), c_void_p, _HANDLE, _ERROR]),
    "tmac_matrix_free": (None, [c_void_p]),
    "tmac_matrix_plan": (c_void_p, [c_void_p]),
    "tmac_matrix_multiply": (c_int, [c_void_p, c_void_p, c_void_p, c_int64, c_int, c_void_p, _ERROR]),
}


def tensor_fields(layout: Layout) -> tuple[int, ...]:
    """C's `tmac_tensor`."""
    return source_number(layout.spec), *layout.fields


@functools.cache
def runtime_library(isa: Isa) -> ctypes.CDLL:
    """Loaded once for the process, so that all matrices share its threads."""
    library = ctypes.CDLL(str(runtime_file(isa)))
    for symbol, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, symbol)
        function.restype, function.argtypes = result, arguments
    return library


@functools.cache
def _linked_kernels(kernels: KernelSet) -> int:
    library = ctypes.CDLL(str(kernels_file(kernels)))
    return ctypes.addressof(c_char.in_dll(library, "tmac_linked_kernels"))


class Runtime:
    def __init__(self, kernels: KernelSet, tuning: Tuning) -> None:
        self.library, self.handle = runtime_library(kernels.isa), c_void_p()
        schedules = Kcfg(tuning_sections(tuning)).text().encode() if tuning.cores else None
        options = Options(ctypes.sizeof(Options), None, None, schedules, tuning.table_bits)
        self.call(self.library.tmac_runtime_new, _linked_kernels(kernels), options, byref(self.handle))
        weakref.finalize(self, self.library.tmac_runtime_free, self.handle).atexit = False

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        """For a function that returns a status, and takes the error last."""
        if function(*arguments, error := Error()):
            raise error.as_fault(self.library)


@functools.lru_cache(maxsize=64)
def runtime_for(isa: Isa, format: KernelFormat, tuning: Tuning) -> Runtime:
    """Matrices of one format share it, so each kernel is verified once."""
    return Runtime(kernels_for(isa, [format], tuning), tuning)


class Matrix:
    """An INT_N tensor, repacked for the kernels."""

    def __init__(self, isa: Isa, layout: Layout, int_n: NDArray[np.uint8], tuning: Tuning) -> None:
        assert int_n.nbytes == layout.nbytes and int_n.flags.c_contiguous
        self.layout, self._handle = layout, c_void_p()
        self._runtime = runtime = runtime_for(isa, KernelFormat.of(layout.spec), tuning)
        tensor = (c_int32 * 9)(*tensor_fields(layout))
        runtime.call(runtime.library.tmac_matrix_new, runtime.handle, tensor, int_n.ctypes.data, byref(self._handle))
        weakref.finalize(self, runtime.library.tmac_matrix_free, self._handle).atexit = False

    def multiply(self, x: NDArray[np.float32], threads: int) -> NDArray[np.float32]:
        """`x` is contiguous, and its last axis has the matrix's width."""
        y = np.empty((*x.shape[:-1], self.layout.spec.rows), np.float32)
        self.multiply_at(x.ctypes.data, y.ctypes.data, x.size // x.shape[-1], threads)
        return y

    def multiply_at(self, x: int, y: int, tokens: int, threads: int, openmp: object = None) -> None:
        """By the addresses of contiguous float32 arrays. `openmp` is C's `tmac_openmp`."""
        self._runtime.call(self._runtime.library.tmac_matrix_multiply, self._handle, x, y, tokens, threads, openmp)

    def report(self) -> str:
        """A line for each schedule that has run."""
        library, text = self._runtime.library, ctypes.create_string_buffer(4096)
        library.tmac_plan_report(library.tmac_matrix_plan(self._handle), text, len(text))
        return text.value.decode()
