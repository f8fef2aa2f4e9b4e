"""The generated functions for a graph's operations on floats."""

from enum import StrEnum

VECTOR_COLS = 16  # a function of single numbers takes a multiple
DELTA_ROWS = 16  # of the state, that one call updates


class Activation(StrEnum):
    """In the order of C's `tmac_activation`."""

    TANH = "tanh"
    SIGMOID = "sigmoid"
    GELU = "gelu"
    GEGLU = "geglu"


class Recurrence(StrEnum):
    DELTA_RULE = "delta_rule"
