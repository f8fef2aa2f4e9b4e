"""Chooses one option for each item, for the least harm within a budget."""

import numpy as np

from tmac_py.values.weights import Array

_MAX_UNITS = 1 << 17


def cheapest_cost(costs: Array, harms: Array, budget: int) -> list[int]:
    """Both arrays are [item, option], and the budget covers each item's cheapest option.

    A knapsack by dynamic programming. It is exact where the costs share a large divisor, as counts of weights do; else
    they are rounded up, which leaves a fraction of a percent of the budget unused.
    """
    extras = costs - costs.min(axis=1, keepdims=True)
    spare = budget - int(costs.min(axis=1).sum())
    if spare >= extras.max(axis=1).sum():
        return [int(option) for option in harms.argmin(axis=1)]
    divisor = int(np.gcd.reduce(extras, axis=None))
    unit = divisor * max(1, -(-spare // (divisor * _MAX_UNITS)))
    extras, left = -(-extras // unit), spare // unit
    least, choices = np.zeros(left + 1), []  # the least harm so far, for each amount that may be spent
    for item_extras, item_harms in zip(extras, harms, strict=True):
        totals = np.full((len(item_extras), left + 1), np.inf)
        for total, extra, harm in zip(totals, item_extras, item_harms, strict=True):
            total[extra:] = least[: max(0, left + 1 - extra)] + harm
        least = totals.min(axis=0)
        choices.append(totals.argmin(axis=0).astype(np.uint8))
    chosen = []
    for item_extras, best in zip(extras[::-1], choices[::-1], strict=True):
        chosen.append(int(best[left]))
        left -= item_extras[chosen[-1]]
    return chosen[::-1]
