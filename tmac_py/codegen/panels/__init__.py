"""The GEMM for long batches, on weights packed to int8 a panel at a time. Its C side is kernels/runtime/panels."""
