"""Times the kernels and whole models beside their peers, in turns within one run."""
