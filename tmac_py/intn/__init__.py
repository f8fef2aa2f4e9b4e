"""T-MAC's INT_N tensors, the GGUF files that hold them, and their kcfg. docs/formats.md gives the bytes."""

from tmac_py.intn.tensor import pack, unpack

__all__ = ["pack", "unpack"]
