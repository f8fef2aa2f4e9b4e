"""Compiling the kernels and their C glue, and calling them from Python."""
