"""The family that looks up sums of activations by the bit planes of the codes."""
