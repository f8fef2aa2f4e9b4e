"""The multiple-choice knapsack: one option for each item, for the least total cost within a budget of size."""

import numpy as np

from tmac_py.values.weights import Array

_MAX_STEPS = 1 << 17


def solve_knapsack(sizes: Array, costs: Array, budget: int) -> list[int]:
    """Both arrays are [item, option], and the budget covers each item's smallest option.

    By dynamic programming. It is exact where the sizes share a large divisor, as counts of weights do; else
    they are rounded up, which leaves a fraction of a percent of the budget unused.
    """
    extras = sizes - sizes.min(axis=1, keepdims=True)
    spare = budget - int(sizes.min(axis=1).sum())
    if spare >= extras.max(axis=1).sum():
        return [int(option) for option in costs.argmin(axis=1)]
    divisor = int(np.gcd.reduce(extras, axis=None))
    resolution = divisor * max(1, -(-spare // (divisor * _MAX_STEPS)))
    extras, left = -(-extras // resolution), spare // resolution
    least, choices = np.zeros(left + 1), []  # the least cost so far, for each amount that may be spent
    for item_extras, item_costs in zip(extras, costs, strict=True):
        totals = np.full((len(item_extras), left + 1), np.inf)
        for total, extra, cost in zip(totals, item_extras, item_costs, strict=True):
            total[extra:] = least[: max(0, left + 1 - extra)] + cost
        least = totals.min(axis=0)
        choices.append(totals.argmin(axis=0).astype(np.uint8))
    chosen = []
    for item_extras, best in zip(extras[::-1], choices[::-1], strict=True):
        chosen.append(int(best[left]))
        left -= item_extras[chosen[-1]]
    return chosen[::-1]
