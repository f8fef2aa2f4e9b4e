"""Calls the compiled kernels from Python, through kernels/include/tmac.h."""
