"""GPTQ (Frantar et al., 2022): the columns still to be rounded make up for the error of each one that has been."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tmac_py.base.errors import InputError
from tmac_py.nn.blocks import watching
from tmac_py.quantizers.grid import Grid, grouped, searched_grid
from tmac_py.quantizers.widths import Width
from tmac_py.values.weights import QuantizedWeight

_DAMPING = 0.01
_COLUMNS_AT_ONCE = 64


class Curvature:
    """The Hessian of a layer's squared output error, H = X^T X, in the form that the rounding needs."""

    def __init__(self, hessian: Tensor) -> None:
        if not hessian.isfinite().all():
            raise InputError("The model's activations overflow on this text", "Check the model with `tmac eval`")
        self.importance = hessian.diagonal().clone()
        self.order = self.importance.argsort(descending=True, stable=True)
        # The upper Cholesky factor of H's inverse is the inverse of the upper factor of H itself, which is the lower
        # one with both axes reversed.
        reverse, identity = self.order.flip(0), torch.eye(len(hessian), device=hessian.device)
        damping = _DAMPING * float(self.importance.mean()) or 1.0
        while (factored := torch.linalg.cholesky_ex(hessian[reverse][:, reverse] + damping * identity)).info:
            damping *= 10
        upper = torch.linalg.solve_triangular(factored.L.flip(0, 1), identity, upper=True)
        self.spread = upper / upper.diagonal()[:, None]
        """Row i: what each later column takes of column i's error."""


def curvatures(linears: dict[str, nn.Linear], run: Callable[[], object]) -> dict[str, Curvature]:
    """Of the inputs that `run` sends through the layers. Layers that read the same input share one."""
    hessians: dict[str, Tensor] = {}
    owners: dict[str, str] = {}
    last: tuple[str, Tensor] | None = None

    def record(name: str, inputs: Tensor, _: Tensor) -> None:
        nonlocal last
        if last is None or last[1] is not inputs:
            last, x = (name, inputs), inputs.detach().flatten(0, -2)
            if name not in hessians:
                hessians[name] = x.new_zeros((x.shape[1], x.shape[1]))
            hessians[name].addmm_(x.T, x)
        owners[name] = last[0]

    with watching(linears, record):
        run()
    distinct = {name: Curvature(hessian) for name, hessian in hessians.items()}
    return {name: distinct[owner] for name, owner in owners.items()}


def gptq(weight: Tensor, curvature: Curvature, width: Width) -> QuantizedWeight:
    """Columns go in order of importance. The grid is fixed first, so groups stay contiguous and need no g_idx."""
    bits, group_size = width.bits, width.group_size
    grid = searched_grid(grouped(weight, group_size), bits, grouped(curvature.importance, group_size))
    columns, spread = weight.T[curvature.order], curvature.spread  # [column, row]
    groups = (curvature.order // group_size).tolist()
    scales, zero_points = (x[..., 0].T.contiguous() for x in (grid.scales, grid.zero_points))
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(columns))
        errors = torch.empty_like(columns[start:end])
        for col, error in enumerate(errors, start):
            column, of_column = columns[col], Grid(bits, scales[groups[col]], zero_points[groups[col]])
            rounded = of_column.nearest(column / of_column.scales)
            torch.addcmul(column, rounded, of_column.scales, value=-1, out=error)
            columns[col + 1 : end].addr_(spread[col, col + 1 : end], error, alpha=-1)
        columns[end:].addmm_(spread[start:end, end:].T, errors, alpha=-1)
    return grid.quantized(grouped(columns[curvature.order.argsort()].T, group_size) / grid.scales)
