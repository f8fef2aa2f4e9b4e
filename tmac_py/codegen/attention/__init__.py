"""Attention over a block of the KV cache. kernels/runtime/attention/contracts.h has each stage."""
