"""The outputs of `quantize`, a checkpoint and a GGUF. Each gives every layer's target, and writes the result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tmac_py.base.errors import InputError
from tmac_py.base.number_checks import check_count
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.writer import write_checkpoint
from tmac_py.formats.block_weight import BLOCK_TYPES, BlockType, BlockWeight
from tmac_py.formats.container import Accept
from tmac_py.formats.ggml_types import TYPE_NAMES
from tmac_py.nn.blocks import Blocks
from tmac_py.quantizers import file_types, type_costs
from tmac_py.quantizers.gguf_output import StockFile
from tmac_py.quantizers.plan import Plan
from tmac_py.quantizers.recipe import Recipe
from tmac_py.quantizers.two_sided import QUICK_ROUNDS, factor_by_groups, round_two_sided
from tmac_py.quantizers.widths import ModelLayers, Target, Width, group_size_for, layer_widths
from tmac_py.quantizers.workspace import QParams, Workspace
from tmac_py.values.rotation import Rotation
from tmac_py.values.weights import Array, QuantizedWeight

_LEFT_BY_DISTILL = 0.5  # of a block's cost; distill does little for the embedding and the output layer
_TYPES = "types"


class Output(ABC):
    settings: dict[str, Any]
    """The settings that decide the result, and that a resumed run must repeat."""
    rotation: Rotation | None = None
    column_orders: Mapping[str, Array] = {}

    @abstractmethod
    def targets(self, blocks: Blocks, windows: Tensor, recipe: Recipe, work: Workspace) -> Mapping[str, Target]: ...

    @abstractmethod
    def write(self, work: Workspace, qparams: Mapping[str, QParams], check: Accept | None) -> None: ...


def chosen_widths(
    layers: ModelLayers, bits: int | None, group_size: int | None, plan: Plan | None, overrides: Mapping[str, int | str]
) -> dict[str, Width]:
    if plan is not None and bits is None and group_size in (None, plan.group_size):
        return layer_widths(layers.shapes, plan.bits, plan.group_size, overrides, layers.head)
    if plan is not None:
        raise InputError("The plan has bits and a group size of its own", "Leave out --bits and --group-size")
    if bits is None:
        raise InputError("No width is given", "Give --bits or --plan; or for a GGUF, -o OUT.gguf and --size")
    check_count("bits", bits, 1, 4)
    return layer_widths(layers.shapes, bits, group_size_for(layers.shapes, group_size), overrides, layers.head)


class CheckpointOutput(Output):
    def __init__(
        self,
        source: Checkpoint,
        layers: ModelLayers,
        widths: dict[str, Width],
        rotation: Rotation | None,
        meta: dict[str, Any],
    ) -> None:
        self._source, self._widths, self.rotation, self._meta = source, widths, rotation, meta
        self._floats = [name for name in layers.shapes if name not in widths]
        pairs = dict.fromkeys(self._floats) | {name: (width.bits, width.group_size) for name, width in widths.items()}
        self.settings = {"rotation": bool(rotation), "width": pairs}

    def targets(self, blocks: Blocks, windows: Tensor, recipe: Recipe, work: Workspace) -> Mapping[str, Target]:
        return self._widths

    def write(self, work: Workspace, qparams: Mapping[str, QParams], check: Accept | None) -> None:
        def load(name: str) -> QuantizedWeight:
            weight = work.weight(name, qparams.get(name))
            assert isinstance(weight, QuantizedWeight)
            return weight

        def fill(folder: Path) -> None:
            write_checkpoint(folder, self._source, self._widths, load, self._floats, self._meta, self.rotation)
            if check:
                check(folder)

        work.finish(fill)


class GgufOutput(Output):
    def __init__(
        self, file: StockFile, size: int | None, kind: BlockType | None, overrides: Mapping[str, int | str]
    ) -> None:
        self._file, self.column_orders, self._budget = file, file.column_orders, 0
        fixed = file_types.overridden(file.groups, overrides)
        if kind:
            self._options = file_types.options_of_type(file.groups, kind, fixed)
        else:
            assert size is not None
            self._budget = size - (other_bytes := file.other_bytes())
            self._options = file_types.options_within(file.groups, size, other_bytes, fixed)
        if not any(kinds for group, kinds in self._options.items() if group.layers):
            raise InputError("Every layer would stay float", "Narrow the overrides")
        names = {group.tensors[0]: [x.name for x in kinds] for group, kinds in self._options.items()}
        self.settings = {"size": size, "type": names}

    def _decide(self, blocks: Blocks, windows: Tensor, recipe: Recipe, work: Workspace) -> None:
        """The embedding is rounded first, so that the blocks can make up for it."""
        options, embedding = self._options, blocks.embedding_name
        undecided = {layer: kinds for group, kinds in options.items() if kinds[1:] for layer in group.layers}
        costs, hessian = type_costs.measure_costs(blocks, windows[: type_costs.WINDOWS], undecided, recipe.seed)
        for name in costs.keys() - {embedding, blocks.head_name} if recipe.method == "distill" else ():
            costs[name] = {kind: _LEFT_BY_DISTILL * value for kind, value in costs[name].items()}
        options = file_types.best_within(options, costs, self._budget)
        for kind in (kinds[0] for group, kinds in options.items() if kinds and embedding in group.layers):
            factored = factor_by_groups(hessian, kind.group_size)
            work.save_weight(embedding, round_two_sided(blocks.embedding, factored, [], kind, QUICK_ROUNDS))
        work.save(_TYPES, {group.tensors[0]: np.array(kinds[0].type_id) for group, kinds in options.items() if kinds})

    def _kinds(self, work: Workspace) -> dict[file_types.TensorGroup, BlockType]:
        saved = {name: BLOCK_TYPES[TYPE_NAMES[int(type_id)]] for name, type_id in work.load(_TYPES).items()}
        return {group: saved[group.tensors[0]] for group in self._file.groups if group.tensors[0] in saved}

    def targets(self, blocks: Blocks, windows: Tensor, recipe: Recipe, work: Workspace) -> Mapping[str, Target]:
        if not work.has(_TYPES) and work.processes.is_rank_zero:
            self._decide(blocks, windows, recipe, Workspace(work.output))
        return {layer: kind for group, kind in self._kinds(work).items() for layer in group.layers}

    def write(self, work: Workspace, qparams: Mapping[str, QParams], check: Accept | None) -> None:
        def load(name: str) -> BlockWeight:
            weight = work.weight(name, qparams.get(name))
            assert isinstance(weight, BlockWeight)
            return weight

        work.finish_file(lambda path: self._file.write(path, self._kinds(work), load, check))
