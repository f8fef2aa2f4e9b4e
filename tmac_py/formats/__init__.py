"""Readers and writers of GGUF, kcfg and /proc/cpuinfo. docs/formats.md gives the bytes."""
