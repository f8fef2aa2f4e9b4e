"""GPTQ (Frantar et al., 2022): the columns still to be rounded make up for the error of each one that has been."""

from collections.abc import Callable, Collection, Iterator, Sequence

import torch
from torch import Tensor, nn

from tmac_py.base.errors import InputError
from tmac_py.nn.blas import matmul
from tmac_py.nn.blocks import forward_hooks
from tmac_py.quantizers.grid import Grid, grouped, searched_grid
from tmac_py.quantizers.widths import Width
from tmac_py.values.weights import QuantizedWeight

_DAMPING = 0.01
_COLUMNS_AT_ONCE = 64
_PRIOR_TOKENS = 0.25  # for each column


def upper_factor(matrix: Tensor, order: Tensor, damping: float) -> Tensor:
    """U, where U U^T is the matrix in this order, plus at least `damping` times the mean of its diagonal."""
    # It is the lower Cholesky factor with both axes reversed.
    reverse, identity = order.flip(0), torch.eye(len(matrix), device=matrix.device)
    if not matrix.isfinite().all():
        raise InputError("The model's activations overflow on this text", "Check the model with `tmac eval`")
    damping = damping * float(matrix.diagonal().clone().mean()) or 1.0
    while (factored := torch.linalg.cholesky_ex(matrix[reverse][:, reverse] + damping * identity)).info:
        damping *= 10
    upper: Tensor = factored.L.flip(0, 1)
    return upper


class FactoredHessian:
    """The Cholesky factorization of a layer's Hessian, H = X^T X. By default the columns are in GPTQ's act-order."""

    def __init__(self, hessian: Tensor, order: Tensor | None = None) -> None:
        self.diagonal = hessian.diagonal().clone()
        self.order = self.diagonal.argsort(descending=True, stable=True) if order is None else order
        # The upper Cholesky factor of H's inverse is the inverse of the upper factor of H itself.
        factor, identity = upper_factor(hessian, self.order, _DAMPING), torch.eye(len(hessian), device=hessian.device)
        upper = torch.linalg.solve_triangular(factor, identity, upper=True)
        self.feedback: Tensor = upper / upper.diagonal()[:, None]
        """[i, j]: the multiple of column i's rounding error that is subtracted from the later column j."""
        self.costs = factor.diagonal().square()
        """The cost of each column's squared error, once the later columns have compensated for it."""

    def solve(self, rows: Tensor) -> Tensor:
        """rows @ H^-1"""
        return ((rows[:, self.order] @ self.feedback.T / self.costs) @ self.feedback)[:, self.order.argsort()]


def with_pooled_prior(hessians: Sequence[Tensor], tokens: Sequence[int]) -> Iterator[Tensor]:
    """Each expert's Hessian, shrunk towards the mean of all experts'. An expert that has seen few tokens would
    otherwise move its errors into directions that only seem to be unused."""
    weights = [count / trace if (trace := float(x.trace())) else 0 for x, count in zip(hessians, tokens, strict=True)]
    prior = torch.zeros_like(hessians[0])
    for hessian, weight in zip(hessians, weights, strict=True):
        prior.add_(hessian, alpha=weight * _PRIOR_TOKENS * len(prior) / max(sum(tokens), 1))
    return (prior.add(hessian, alpha=weight) for hessian, weight in zip(hessians, weights, strict=True))


def check_all_ran(linears: Collection[str], seen: Collection[str]) -> None:
    if idle := [name for name in linears if name not in seen]:
        raise InputError(f"The model never calls {idle[0]} as a layer", f"Leave it out: --override {idle[0]}=float")


def hessians(linears: dict[str, nn.Linear], run: Callable[[], object]) -> dict[str, Tensor]:
    """X^T X of the inputs that `run` sends through the layers. Layers that read the same input share one."""
    sums: dict[str, Tensor] = {}
    owners: dict[str, str] = {}
    last: tuple[str, Tensor] | None = None

    def record(name: str, inputs: Tensor, _: Tensor) -> None:
        nonlocal last
        if last is None or last[1] is not inputs:
            last, x = (name, inputs), inputs.detach().flatten(0, -2)
            if name not in sums:
                sums[name] = x.new_zeros((x.shape[1], x.shape[1]))
            sums[name] += matmul(x.T, x)
        owners[name] = last[0]

    with forward_hooks(linears, record):
        run()
    check_all_ran(linears, owners)
    return {name: sums[owner] for name, owner in owners.items()}


def factor_hessians(found: dict[str, Tensor]) -> dict[str, FactoredHessian]:
    """Layers that share a Hessian share its factorization."""
    distinct = {key: FactoredHessian(hessian) for key, hessian in {id(x): x for x in found.values()}.items()}
    return {name: distinct[id(hessian)] for name, hessian in found.items()}


def gptq(weight: Tensor, factored: FactoredHessian, width: Width) -> QuantizedWeight:
    """Act-order with static groups: the grid is fixed first, so groups stay contiguous and need no g_idx."""
    group_size = width.group_size
    grid = searched_grid(grouped(weight, group_size), width, grouped(factored.diagonal, group_size))
    columns, feedback = weight.T[factored.order], factored.feedback  # [column, row]
    groups = (factored.order // group_size).tolist()
    scales, zero_points = (x[..., 0].T.contiguous() for x in (grid.scales, grid.zero_points))
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(columns))
        errors = torch.empty_like(columns[start:end])
        for col, error in enumerate(errors, start):
            column, of_column = columns[col], Grid(width, scales[groups[col]], zero_points[groups[col]])
            rounded = of_column.nearest(column / of_column.scales)
            torch.addcmul(column, rounded, of_column.scales, value=-1, out=error)
            columns[col + 1 : end].addr_(feedback[col, col + 1 : end], error, alpha=-1)
        columns[end:].addmm_(feedback[start:end, end:].T, errors, alpha=-1)
    return grid.quantized(grouped(columns[factored.order.argsort()].T, group_size) / grid.scales)
