"""Rounds a matrix for the least tr(E^T F E H): its error E, weighted by the Hessian H and the Fisher matrix F.

Along a row, later columns make up for the errors of earlier ones, as in GPTQ. In the same way later rows make up for
earlier rows, as in YAQA (Tseng et al., 2025).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tmac_py.formats.block_weight import BlockType, BlockWeight
from tmac_py.quantizers.gptq import FactoredHessian, upper_factor
from tmac_py.quantizers.grid import Grid, grouped, storable
from tmac_py.quantizers.grid_search import GridSearch, Rounded
from tmac_py.quantizers.layers import Weight
from tmac_py.quantizers.widths import Target

ROUNDS, QUICK_ROUNDS = 4, 2  # of the search for a group's grid
_INDEPENDENT_ROWS = 1024
_ROWS_AT_ONCE = 16  # these do not make up for each other, so that threads can share them
_OUTPUT_DAMPING = 0.7  # times F's diagonal, since F is noisy and only an approximation


def groups_by_importance(hessian: Tensor, group_size: int) -> Tensor:
    return grouped(hessian.diagonal(), group_size).log().mean(1).argsort(descending=True, stable=True)


def factor_by_groups(hessian: Tensor, group_size: int) -> FactoredHessian:
    """Act-order that keeps each group together: the groups, and then the columns of each, by the Hessian's diagonal."""
    groups = groups_by_importance(hessian, group_size)
    columns = grouped(hessian.diagonal(), group_size).argsort(dim=1, descending=True, stable=True)
    return FactoredHessian(hessian, (columns[groups] + group_size * groups[:, None]).flatten())


def _round_with_fisher(rows: Tensor, fisher: Tensor, search: GridSearch) -> Rounded:
    order = fisher.diagonal().argsort(descending=True, stable=True)
    upper = upper_factor(fisher + _OUTPUT_DAMPING * fisher.diagonal().diag(), order, 1e-4).cpu()
    rows, found = rows[order := order.cpu()], []
    errors = torch.empty_like(rows)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        now = slice(start, start + _ROWS_AT_ONCE)
        shares = torch.linalg.solve_triangular(upper[now, now], upper[:start, now], upper=True, left=False)
        found.append(search(rows[now] + shares.T @ errors[:start]))
        errors[now] = rows[now] - found[-1].dequantize()
    return Rounded(*(torch.cat(parts)[order.argsort()] for parts in zip(*found, strict=True)))


def _block_weight(kind: BlockType, found: Rounded) -> BlockWeight:
    scales, zero_points = found.grids.unbind(-1)
    minimums = scales * zero_points * (kind.centre is None)
    block_qparams = (
        found.block_qparams if kind.sub_block else torch.stack([storable(scales), torch.ones_like(scales)], -1)
    )
    qparams = []
    for values, block_value in zip((scales, minimums), block_qparams.unbind(-1), strict=True):
        multiples = (torch.unflatten(values, 1, (block_value.shape[1], -1)) / block_value[..., None]).round().flatten(1)
        qparams += [block_value.half().numpy(), multiples.to(torch.int8).numpy()]
    levels = found.levels.numpy()
    return BlockWeight(
        kind, (np.searchsorted(kind.levels, levels) if kind.levels else levels).astype(np.uint8), *qparams
    )


def round_two_sided(
    weight: Tensor, factored: FactoredHessian, fisher_blocks: Sequence[Tensor], target: Target, rounds: int = ROUNDS
) -> Weight:
    """`fisher_blocks` are F's blocks along its diagonal; without any, F is the identity. The search runs on the CPU."""
    search, order = GridSearch(factored, target, rounds), factored.order.cpu()
    rows = weight.detach().cpu()[:, order]
    if fisher_blocks:
        pairs = zip(torch.split(rows, [len(block) for block in fisher_blocks]), fisher_blocks, strict=True)
        found = [_round_with_fisher(own, fisher, search) for own, fisher in pairs]
    else:
        found = [search(own) for own in torch.split(rows, _INDEPENDENT_ROWS)]
    levels, grids, block_qparams = (torch.cat(parts) for parts in zip(*found, strict=True))
    levels, grids = levels[:, order.argsort()], grids[:, search.groups.argsort()]
    if isinstance(target, BlockType):
        return _block_weight(target, Rounded(levels, grids, block_qparams))
    return Grid(target, grids[..., :1], grids[..., 1:]).of_codes(levels)
