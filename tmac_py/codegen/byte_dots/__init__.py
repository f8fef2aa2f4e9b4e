"""The family that makes a byte of each code, of any width, and multiplies those by int8 activations."""
