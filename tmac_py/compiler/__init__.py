"""Compiles the generated kernels and the C runtime into objects, libraries and programs."""
