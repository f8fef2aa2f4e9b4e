"""Frozen values that the other layers pass around. None of them needs TVM, a file or a device."""
