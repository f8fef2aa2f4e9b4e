"""The stock types of a model's embedding and output layer."""

from tmac_py.formats.stock import TYPE_IDS


def default_type(bits: int, cols: int) -> int:
    return TYPE_IDS["F16" if cols % 32 else "Q4_0" if bits <= 2 else "Q8_0"]
