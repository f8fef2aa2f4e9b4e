"""Times the kernels and whole models beside their peers, interleaved within one run."""
