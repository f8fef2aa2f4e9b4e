"""Rounds a matrix for the least tr(E^T F E H): its error E, weighed by the inputs' H and the outputs' F.

Along a row, later columns make up for the errors of earlier ones, as in GPTQ. In the same way later rows make up for
earlier rows, as in YAQA (Tseng et al., 2025).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tmac_py.quantizers.gptq import Curvature, upper_factor
from tmac_py.quantizers.grid import Grid, grouped
from tmac_py.quantizers.grid_search import GridSearch
from tmac_py.quantizers.widths import Width
from tmac_py.values.weights import QuantizedWeight

_ROWS_AT_ONCE = 16  # these do not make up for each other, so that threads can share them
_OUTPUT_DAMPING = 0.7  # of each output's own information: F is noisy, and only approximates


def curvature_by_groups(hessian: Tensor, group_size: int) -> Curvature:
    """The most important group comes first, and in each its most important column."""
    importance = grouped(hessian.diagonal(), group_size)
    groups = importance.log().mean(1).argsort(descending=True, stable=True)
    columns = importance.argsort(dim=1, descending=True, stable=True)
    return Curvature(hessian, (columns[groups] + group_size * groups[:, None]).flatten())


def _searched(search: GridSearch, rows: Tensor) -> list[Tensor]:
    return [torch.from_numpy(part) for part in search(rows.contiguous().numpy())]


def _round_band(rows: Tensor, fisher: Tensor, search: GridSearch) -> list[Tensor]:
    order = fisher.diagonal().argsort(descending=True, stable=True)
    upper = upper_factor(fisher + _OUTPUT_DAMPING * fisher.diagonal().diag(), order, 1e-4).cpu()
    rows, found = rows[order := order.cpu()], []
    errors = torch.empty_like(rows)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        now = slice(start, start + _ROWS_AT_ONCE)
        shares = torch.linalg.solve_triangular(upper[now, now], upper[:start, now], upper=True, left=False)
        found.append(_searched(search, rows[now] + shares.T @ errors[:start]))
        codes, scales, zero_points = found[-1]
        levels = torch.unflatten(codes, 1, (scales.shape[1], -1)) - zero_points[..., None]
        errors[now] = rows[now] - (levels * scales[..., None]).flatten(1)
    return [torch.cat(parts)[order.argsort()] for parts in zip(*found, strict=True)]


def round_two_sided(weight: Tensor, curvature: Curvature, bands: Sequence[Tensor], width: Width) -> QuantizedWeight:
    """`bands` are F's blocks along its diagonal; without any, F is the identity. The search runs on the CPU."""
    search = GridSearch(curvature.spread.cpu().numpy(), curvature.costs.cpu().numpy(), width)
    order = curvature.order.cpu()
    rows = weight.cpu()[:, order]
    if bands:
        pairs = zip(torch.split(rows, [len(band) for band in bands]), bands, strict=True)
        found = [_round_band(own, fisher, search) for own, fisher in pairs]
    else:
        found = [_searched(search, rows)]
    codes, scales, zero_points = (torch.cat(parts) for parts in zip(*found, strict=True))
    groups = order[:: width.group_size].argsort()
    return Grid(width, scales[:, groups, None], zero_points[:, groups, None]).of_codes(codes[:, order.argsort()])
