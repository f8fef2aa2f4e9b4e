"""The generated functions for a graph's operations on floats."""

from enum import StrEnum

VECTOR_COLS = 16  # an activation function takes a multiple of this
DELTA_ROWS = 16  # rows of the state that one call updates


class Activation(StrEnum):
    """In the order of C's `tmac_activation`."""

    TANH = "tanh"
    SIGMOID = "sigmoid"
    GELU = "gelu"
    GEGLU = "geglu"


class Recurrence(StrEnum):
    DELTA_RULE = "delta_rule"
