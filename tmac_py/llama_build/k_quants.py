"""Quantizes floats to K types, with llama.cpp's own code.

A search of our own can have less error in the weights and still a larger KL divergence. So only the same bytes are sure
to be no worse than llama-quantize's.
"""

import ctypes
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_file
from tmac_py.base.resources import KERNELS
from tmac_py.base.system import allowed_cpus
from tmac_py.compiler import toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.formats.ggml_types import stock_bytes
from tmac_py.llama_build.source import COMMIT, llama_source
from tmac_py.values.isa import Isa
from tmac_py.values.weights import Array

_SOURCE = KERNELS / "rounding/k_types.c"


def link_library(target: str, output: Path) -> Path:
    ggml = llama_source() / "ggml"
    flags = ["-shared", "-w", "-fvisibility=hidden", "-ffunction-sections", "-Wl,--gc-sections"]
    return toolchain.link(target, [*flags, f"-I{ggml}/include", f"-I{ggml}/src", _SOURCE], output)


def library_file(isa: Isa) -> Path:
    target = toolchain.library_target(isa)
    key = digest(COMMIT, target, digest_file(_SOURCE), digest_code(__name__, libraries=("ziglang",)))
    return cache.entry(f"libraries/k-types-{key}", lambda x: link_library(target, x / "library.so")) / "library.so"


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(library_file(host_isa())))
    library.tmac_round_to_k_type.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64
    library.tmac_round_to_k_type.restype = ctypes.c_bool
    return library


def round_to_k_type(matrix: Array, type_id: int) -> Array:
    """The bytes of each row."""
    library, threads = _library(), len(allowed_cpus())

    def rounded(rows: Array) -> Array:
        blocks = np.empty((len(rows), stock_bytes(rows.shape[1:], type_id)), np.uint8)
        if not library.tmac_round_to_k_type(type_id, rows.ctypes.data, blocks.ctypes.data, rows.size):
            raise ValueError(f"{type_id} is no K type")
        return blocks

    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate(
            list(pool.map(rounded, np.array_split(np.ascontiguousarray(matrix, np.float32), threads)))
        )
