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
from tmac_py.quantizers.knapsack import solve_knapsack
from tmac_py.quantizers.recipe import FILE_TYPES
from tmac_py.quantizers.widths import matches

_KINDS = [kind for kind in BLOCK_TYPES.values() if kind.name in FILE_TYPES]
_RECENT = ("Q1_0", "Q2_0")  # older builds of llama.cpp lack them
_FOR_TABLES = ("Q2_K", "Q3_K", "Q4_0", "Q4_K", "Q5_0", "Q6_K", "Q8_0")  # those that `as_stock_type` rounds to
_LEAST_EMBEDDING_BITS = 6  # for the embedding and the output layer; docs/quality.md has what fewer cost
_PREFIXES = {"k": 1, "m": 2, "g": 3, "t": 4}


@dataclass(frozen=True, slots=True)
class TensorGroup:
    """Tensors of the file that must have one type, as they are made of the same layers."""

    tensors: tuple[str, ...]
    layers: tuple[str, ...]
    cols: int
    weights: int
    is_embedding_or_output: bool
    """An embedding or the output layer."""

    @property
    def fitting(self) -> list[BlockType]:
        return [kind for kind in _KINDS if kind.fits(self.cols) and (self.layers or kind.name in _FOR_TABLES)]

    def at_least(self, bits: float) -> BlockType:
        return next(kind for kind in self.fitting if kind.stored_bits >= bits)

    def stored_bytes(self, kind: BlockType | None) -> int:
        return stock_bytes([self.weights], kind.type_id if kind else TYPE_IDS["F16"])


Options = dict[TensorGroup, list[BlockType]]
"""The types that each group may take, smallest first. A group without any stays in floats."""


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


def _matches(pattern: str, group: TensorGroup) -> bool:
    return any(matches(pattern, stack_of(name) or name) for name in (*group.tensors, *group.layers))


def overridden(groups: Sequence[TensorGroup], overrides: Mapping[str, int | str]) -> Options:
    """A pattern matches consecutive dot-separated parts of a tensor's or a layer's name. The last that matches wins."""
    chosen = Options()
    for pattern, value in overrides.items():
        kinds = [] if str(value).strip().lower() == "float" else [type_named(value)]
        if not (matched := [group for group in groups if _matches(pattern, group)]):
            fix = f"Give parts of a name such as {groups[-1].tensors[0]} or token_embd, with * for anything"
            raise InputError(f"The override {pattern!r} matches no tensor", fix)
        for group in matched:
            if kinds and kinds[0] not in group.fitting:
                cause = f"{group.tensors[0]}, with {group.cols} columns, cannot be {kinds[0].name}"
                raise InputError(cause, f"Use one of {', '.join(kind.name for kind in group.fitting)}")
            chosen[group] = kinds
    return chosen


def options_of_type(groups: Sequence[TensorGroup], kind: BlockType, fixed: Options) -> Options:
    def nearest(group: TensorGroup) -> BlockType:
        if group.is_embedding_or_output:
            return group.at_least(max(kind.stored_bits, _LEAST_EMBEDDING_BITS))
        return kind if kind.fits(group.cols) else group.at_least(kind.stored_bits)

    in_blocks = [group for group in groups if not group.is_embedding_or_output]
    if unfit := [group for group in in_blocks if not (group in fixed or kind.fits(group.cols))]:
        note(
            f"{sum(len(group.tensors) for group in unfit)} tensors, such as {unfit[0].tensors[0]}, do not split into "
            f"{kind.name}'s blocks of {kind.block_cols} columns. That one becomes {nearest(unfit[0]).name}."
        )
    return {group: [nearest(group)] for group in groups} | fixed


def _least_bytes(options: Options) -> int:
    return sum(group.stored_bytes(kinds[0] if kinds else None) for group, kinds in options.items())


def options_within(groups: Sequence[TensorGroup], size: int, other_bytes: int, fixed: Options) -> Options:
    """The candidates for a file of `size` bytes. A table that has no layer, such as Gemma 4's per-layer embedding, has
    no measured cost, and so gets about the file's mean number of bits."""
    mean_bits = 8 * (size - other_bytes) / sum(group.weights for group in groups)

    def for_table(group: TensorGroup) -> BlockType:
        return [group.fitting[0], *(kind for kind in group.fitting if kind.stored_bits <= mean_bits)][-1]

    for left_out in (_RECENT, ()):
        options = {
            group: [kind for kind in group.fitting if kind.name not in left_out] if group.layers else [for_table(group)]
            for group in groups
        }
        if (least := other_bytes + _least_bytes(options | fixed)) <= size:
            if not left_out:
                note(f"So small a file needs {' or '.join(_RECENT)}, which only a recent llama.cpp runs.")
            return options | fixed
    raise InputError(
        f"No file of this model is as small as {size / 2**20:.1f} MiB",
        f"Give at least {math.ceil(least / 2**20 * 10) / 10}MiB",
    )


def best_within(options: Options, costs: Mapping[str, Mapping[str, float]], budget: int) -> Options:
    """Leaves each group one option, for the least total cost within `budget` bytes."""
    undecided = {group: kinds for group, kinds in options.items() if len(kinds) > 1}
    if not undecided:
        return options
    decided = {group: kinds for group, kinds in options.items() if group not in undecided}
    rows = {group: kinds + kinds[-1:] * (len(_KINDS) - len(kinds)) for group, kinds in undecided.items()}
    sizes = np.array([[group.stored_bytes(kind) for kind in kinds] for group, kinds in rows.items()])
    sums = np.array(
        [[sum(costs[x][kind.name] for x in group.layers) for kind in kinds] for group, kinds in rows.items()]
    )
    chosen = solve_knapsack(sizes, sums, budget - _least_bytes(decided))
    return decided | {group: [kinds[number]] for (group, kinds), number in zip(rows.items(), chosen, strict=True)}
