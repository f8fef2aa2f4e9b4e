"""X^T X, summed a few rows of X at a time."""

import torch
from torch import Tensor

from tmac_py.nn.blas import matmul

_STRIP = 192  # rows of the result in one product


class Gram:
    """The result is symmetric, so little more than half of it is worked out."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._lower = torch.zeros((size, size), device=device)

    def add(self, x: Tensor) -> None:
        for start in range(0, len(self._lower), _STRIP):
            end = start + _STRIP
            self._lower[start:end, :end] += matmul(x[:, start:end].T, x[:, :end])

    def matrix(self) -> Tensor:
        return self._lower.tril() + self._lower.tril(-1).T


def gram_of(x: Tensor) -> Tensor:
    (gram := Gram(x.shape[1], x.device)).add(x)
    return gram.matrix()
