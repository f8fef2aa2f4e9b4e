"""Activations so large that they would coarsen the rounding of all the others in their block."""

import numpy as np
from numpy.typing import NDArray

from tmac_py.values.weights import Array, QuantizedWeight

MAX_OUTLIERS = 4
MIN_SHARE = 0.25


def take_outliers(x: Array, weight: QuantizedWeight) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """x with 0 in place of its outliers, and their exact part of x @ W.T.

    A token's largest activation is an outlier if it has over MIN_SHARE of the sum of squares. Then the next is tried
    against what is left.
    """
    rest = x.reshape(-1, weight.shape[1]).astype(np.float64)
    part = np.zeros((len(rest), weight.shape[0]))
    for _ in range(MAX_OUTLIERS):
        squares = np.square(rest)
        tokens = np.flatnonzero(squares.max(axis=1) > MIN_SHARE * squares.sum(axis=1))
        cols = squares[tokens].argmax(axis=1)
        scales, zero_points = (
            qparams[:, cols // weight.group_size].astype(np.float64) for qparams in (weight.scales, weight.zero_points)
        )
        part[tokens] += (scales * (weight.codes[:, cols] - zero_points) * rest[tokens, cols]).T
        rest[tokens, cols] = 0
    return rest.reshape(x.shape), part.reshape(*x.shape[:-1], weight.shape[0])
