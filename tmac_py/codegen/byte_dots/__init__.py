"""The `bytes` family: it unpacks each code to a byte, and multiplies the bytes by int8 activations."""
