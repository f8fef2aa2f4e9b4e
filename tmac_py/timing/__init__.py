"""Checks and times products on a device, for the tuner and for the benchmarks."""
