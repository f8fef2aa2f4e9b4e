"""T-MAC's INT_N tensors. docs/formats.md gives the bytes."""

from tmac_py.intn.tensor import pack, unpack

__all__ = ["pack", "unpack"]
