"""ggml's kernels from the pinned source, as the peer that speed is measured against."""

import ctypes
import functools
import platform
import shutil
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from tmac_py import cache
from tmac_py.devices.local import Host
from tmac_py.llama.build import GGML_OPTIONS
from tmac_py.llama.source import COMMIT, llama_source
from tmac_py.native import cmake, toolchain

_PROJECT = Path(__file__).with_name("ggml_peer")


def _build(folder: Path) -> None:
    options = GGML_OPTIONS | {"LLAMA_SOURCE": str(llama_source()), "GGML_LLAMAFILE": "ON"}
    tree, target = folder / "work", toolchain.library_target(platform.machine())
    with cache.locked(tree) as lock:
        shutil.copy(
            cmake.build(_PROJECT, tree, lock, target, options, ["peer"], "Building ggml") / "libpeer.so", folder
        )
    shutil.rmtree(tree)


@functools.cache
def library() -> ctypes.CDLL:
    key = cache.digest(COMMIT, cache.digest_contents(_PROJECT.iterdir()), sorted(Host().description.cpu.features))
    loaded = ctypes.CDLL(str(cache.entry(f"libraries/peer-{key}", _build) / "libpeer.so"))
    loaded.peer_new.restype, loaded.peer_sweep.restype = ctypes.c_void_p, ctypes.POINTER(ctypes.c_float)
    return loaded


class Peer:
    """False if ggml has no such kernel for this CPU."""

    def __init__(
        self,
        kind: GGMLQuantizationType,
        matrix: NDArray[np.float32],
        copies: int,
        x: NDArray[np.float32],
        threads: int,
        repacked: bool,
    ) -> None:
        self._shape = len(x), len(matrix)
        arguments = int(kind), matrix.ctypes, *matrix.shape, copies, x.ctypes, len(x), threads, repacked
        self._handle = ctypes.c_void_p(library().peer_new(*arguments))

    def __bool__(self) -> bool:
        return bool(self._handle)

    def sweep(self) -> NDArray[np.float32]:
        return np.ctypeslib.as_array(library().peer_sweep(self._handle), self._shape)

    def close(self) -> None:
        library().peer_free(self._handle)


def read(words: NDArray[np.uint64]) -> None:
    library().peer_read(words.ctypes, ctypes.c_size_t(len(words)))
