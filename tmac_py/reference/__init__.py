"""What the kernels must compute, from plain codes and never from the kernels' packed layout."""

from tmac_py.reference.compiled import fast_dequantized_matmul, fast_table_matmul
from tmac_py.reference.plain import build_tables, dequantized_matmul, nmse, table_matmul
from tmac_py.reference.tables import Tables

__all__ = [
    "Tables",
    "build_tables",
    "dequantized_matmul",
    "fast_dequantized_matmul",
    "fast_table_matmul",
    "nmse",
    "table_matmul",
]
