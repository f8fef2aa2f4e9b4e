"""Pickles of a QuantizedWeight from earlier releases name this module."""

from tmac_py.values.weights import QuantizedWeight

__all__ = ["QuantizedWeight"]
