"""The family that multiplies 3- and 4-bit codes where they lie, two rows to a byte. It needs NEON's dot products."""
