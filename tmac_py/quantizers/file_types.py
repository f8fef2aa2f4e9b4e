"""Which block type each tensor of a GGUF gets: the one that was asked for, or the best mixture within a size."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.base.progress import note
from tmac_py.convert.matrices import stack_of
from tmac_py.formats.block_weight import BLOCK_TYPES, BlockType
from tmac_py.formats.ggml_types import TYPE_IDS, stock_bytes
from tmac_py.quantizers.knapsack import cheapest_cost
from tmac_py.quantizers.recipe import FILE_TYPES
from tmac_py.quantizers.widths import matches

_KINDS = [kind for kind in BLOCK_TYPES.values() if kind.name in FILE_TYPES]
_RECENT = ("Q1_0", "Q2_0")  # older builds of llama.cpp lack them
_FOR_TABLES = ("Q2_K", "Q3_K", "Q4_0", "Q4_K", "Q5_0", "Q6_K", "Q8_0")  # those that `as_stock_type` rounds to
_LEAST_END_BITS = 6  # docs/quality.md has what fewer cost
_PREFIXES = {"k": 1, "m": 2, "g": 3, "t": 4}


@dataclass(frozen=True, slots=True)
class Unit:
    """Tensors of the file that must have one type, as they are made of the same layers."""

    tensors: tuple[str, ...]
    layers: tuple[str, ...]
    cols: int
    weights: int
    is_end: bool
    """An embedding or the output layer."""

    @property
    def fitting(self) -> list[BlockType]:
        return [kind for kind in _KINDS if kind.fits(self.cols) and (self.layers or kind.name in _FOR_TABLES)]

    def at_least(self, bits: float) -> BlockType:
        return next(kind for kind in self.fitting if kind.stored_bits >= bits)

    def stored_bytes(self, kind: BlockType | None) -> int:
        return stock_bytes([self.weights], kind.type_id if kind else TYPE_IDS["F16"])


Options = dict[Unit, list[BlockType]]
"""Smallest first. A unit without any stays in floats."""


def size_in_bytes(size: str | float) -> int:
    """A plain number is MiB."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) *(?:([kmgt])(i?)(b?))?", str(size).strip().lower(), re.ASCII)
    if not match:
        raise InputError(f"{size!r} is not a size", "Write it as 600MiB, 1.5GiB or 600MB")
    is_decimal = match[4] and not match[3]
    return int(float(match[1]) * (1000 if is_decimal else 1024) ** _PREFIXES[match[2] or "m"])


def type_named(name: object) -> BlockType:
    if (known := str(name).strip().upper()) not in FILE_TYPES:
        is_mixture = re.fullmatch(r"Q\d_K_\w+", known)
        fix = "For a mixture, give its --size" if is_mixture else f"Give one of {', '.join(FILE_TYPES)}"
        raise InputError(f"tmac rounds to no type {name!r}", fix)
    return BLOCK_TYPES[known]


def _matches(pattern: str, unit: Unit) -> bool:
    return any(matches(pattern, stack_of(name) or name) for name in (*unit.tensors, *unit.layers))


def overridden(units: Sequence[Unit], overrides: Mapping[str, int | str]) -> Options:
    """A pattern is a run of whole parts of a tensor's or a layer's name. The last that matches wins."""
    chosen = Options()
    for pattern, value in overrides.items():
        kinds = [] if str(value).strip().lower() == "float" else [type_named(value)]
        if not (matched := [unit for unit in units if _matches(pattern, unit)]):
            fix = f"Give parts of a name such as {units[-1].tensors[0]} or token_embd, with * for anything"
            raise InputError(f"The override {pattern!r} matches no tensor", fix)
        for unit in matched:
            if kinds and kinds[0] not in unit.fitting:
                cause = f"{unit.tensors[0]}, with {unit.cols} columns, cannot be {kinds[0].name}"
                raise InputError(cause, f"Use one of {', '.join(kind.name for kind in unit.fitting)}")
            chosen[unit] = kinds
    return chosen


def options_of_type(units: Sequence[Unit], kind: BlockType, fixed: Options) -> Options:
    def nearest(unit: Unit) -> BlockType:
        if unit.is_end:
            return unit.at_least(max(kind.stored_bits, _LEAST_END_BITS))
        return kind if kind.fits(unit.cols) else unit.at_least(kind.stored_bits)

    if unfit := [unit for unit in units if not (unit.is_end or unit in fixed or kind.fits(unit.cols))]:
        note(
            f"{sum(len(unit.tensors) for unit in unfit)} tensors, such as {unfit[0].tensors[0]}, do not split into "
            f"{kind.name}'s blocks of {kind.block_cols} columns. That one becomes {nearest(unfit[0]).name}."
        )
    return {unit: [nearest(unit)] for unit in units} | fixed


def _least_bytes(options: Options) -> int:
    return sum(unit.stored_bytes(kinds[0] if kinds else None) for unit, kinds in options.items())


def options_within(units: Sequence[Unit], size: int, other_bytes: int, fixed: Options) -> Options:
    """No gradient is measured at a table without layers, such as Gemma 4's embedding for each block. It gets about
    the file's mean number of bits."""
    mean_bits = 8 * (size - other_bytes) / sum(unit.weights for unit in units)

    def for_table(unit: Unit) -> BlockType:
        return [unit.fitting[0], *(kind for kind in unit.fitting if kind.stored_bits <= mean_bits)][-1]

    for left_out in (_RECENT, ()):
        options = {
            unit: [kind for kind in unit.fitting if kind.name not in left_out] if unit.layers else [for_table(unit)]
            for unit in units
        }
        if (least := other_bytes + _least_bytes(options | fixed)) <= size:
            if not left_out:
                note(f"So small a file needs {' or '.join(_RECENT)}, which only a recent llama.cpp runs.")
            return options | fixed
    raise InputError(
        f"No file of this model is as small as {size / 2**20:.1f} MiB",
        f"Give at least {math.ceil(least / 2**20 * 10) / 10}MiB",
    )


def best_within(options: Options, harms: Mapping[str, Mapping[str, float]], budget: int) -> Options:
    """Leaves each unit one option, for the least harm in all."""
    undecided = {unit: kinds for unit, kinds in options.items() if len(kinds) > 1}
    if not undecided:
        return options
    decided = {unit: kinds for unit, kinds in options.items() if unit not in undecided}
    rows = {unit: kinds + kinds[-1:] * (len(_KINDS) - len(kinds)) for unit, kinds in undecided.items()}
    costs = np.array([[unit.stored_bytes(kind) for kind in kinds] for unit, kinds in rows.items()])
    sums = np.array([[sum(harms[x][kind.name] for x in unit.layers) for kind in kinds] for unit, kinds in rows.items()])
    chosen = cheapest_cost(costs, sums, budget - _least_bytes(decided))
    return decided | {unit: [kinds[number]] for (unit, kinds), number in zip(rows.items(), chosen, strict=True)}
