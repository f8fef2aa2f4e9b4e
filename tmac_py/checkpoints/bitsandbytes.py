"""bitsandbytes' NF4 and FP4, W = absmax * quant_map[code], in blocks that run through the flattened matrix."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.layer_format import OTHER_RELEASE, LayerFormat, LayerInfo
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES, TensorStore
from tmac_py.checkpoints.weight_files import DOWNLOAD
from tmac_py.values.scale_format import Levels
from tmac_py.values.weights import Array, QuantizedWeight

METHOD = "bitsandbytes"
_STATES = ("weight.quant_state.bitsandbytes__nf4", "weight.quant_state.bitsandbytes__fp4")


@dataclass(frozen=True, slots=True)
class _State:
    rows: int
    cols: int
    block: int
    nested_block: int
    """With double quantization, the blocks whose absmax share a scale; else 0."""
    nested_offset: float

    @property
    def blocks(self) -> int:
        return -(-self.rows * self.cols // self.block)

    @property
    def group_size(self) -> int:
        """A block may go on into the next row."""
        return math.gcd(self.cols, self.block)


class Bitsandbytes(LayerFormat):
    name, raw_part = "bitsandbytes 4-bit", "weight"
    parts = ("weight.absmax", "weight", "weight.quant_map", "weight.nested_absmax", "weight.nested_quant_map", *_STATES)

    def __init__(self, store: TensorStore, settings: dict[str, Any]) -> None:
        if settings.get("load_in_8bit") or settings.get("_load_in_8bit"):
            raise InputError("Unsupported checkpoint: it is in bitsandbytes' 8-bit format, LLM.int8", OTHER_RELEASE)
        super().__init__(store)

    def _read(self, module: str, part: str) -> Array:
        return self.store.read(f"{module}.weight.{part}").ravel()

    def _state(self, module: str) -> _State:
        """bitsandbytes stores its quant_state as JSON, in a tensor of bytes."""
        part = next((part for part in _STATES if f"{module}.{part}" in self.store.index), _STATES[0])
        self.stored(module, part)
        try:
            stated = json.loads(self.store.read(f"{module}.{part}").tobytes())
            sizes = [*stated["shape"], stated["blocksize"]]
            nested = [stated["nested_blocksize"]] if "nested_offset" in stated else []
            offset = float(stated.get("nested_offset", 0))
            is_sound = all(isinstance(size, int) and size > 0 for size in sizes + nested)
        except (ValueError, TypeError, KeyError):
            is_sound = False
        if not is_sound:
            raise InputError(f"The quant_state of {module} is damaged", DOWNLOAD)
        if len(sizes) != 3:
            raise InputError(
                f"Unsupported checkpoint: {module} has shape {sizes[:-1]}, and is no matrix", OTHER_RELEASE
            )
        return _State(sizes[0], sizes[1], sizes[2], sum(nested), offset)

    def _checked_state(self, module: str) -> _State:
        state, counts = self._state(module), {"weight.quant_map": 16}
        counts["weight.absmax"] = state.blocks
        if state.nested_block:
            counts |= {"weight.nested_quant_map": 256, "weight.nested_absmax": -(-state.blocks // state.nested_block)}
        fits = all(math.prod(self.stored(module, part).shape) == count for part, count in counts.items())
        is_typed = self.stored(module, "weight.absmax").dtype in (("U8",) if state.nested_block else FLOAT_TYPES)
        if not (fits and is_typed) or self.stored(module, "weight").nbytes != -(-state.rows * state.cols // 2):
            raise InputError(f"The tensors of {module} do not fit its quant_state", DOWNLOAD)
        return state

    def info(self, module: str) -> LayerInfo:
        state, table = self._checked_state(module), tuple(self._read(module, "quant_map").tolist())
        sizes = {"rows": state.rows, "cols": state.cols, "bits": 4, "group_size": state.group_size}
        return LayerInfo(**sizes, zeros=False, g_idx=None, levels=Levels.OF_MATRIX, shared_levels=table)

    def load(self, module: str) -> QuantizedWeight:
        state, absmax = self._checked_state(module), self._read(module, "absmax")
        if state.nested_block:
            scales_of_absmax = (
                self._read(module, "nested_absmax").astype(np.float32).repeat(state.nested_block)[: state.blocks]
            )
            absmax = (
                self._read(module, "nested_quant_map").astype(np.float32)[absmax] * scales_of_absmax
                + state.nested_offset
            )
        count, pairs = state.rows * state.cols, self.store.read(f"{module}.weight").ravel().view(np.uint8)
        codes = np.stack([pairs >> 4, pairs & 15], axis=-1).ravel()[:count].reshape(state.rows, state.cols)
        scales = absmax[np.arange(0, count, state.group_size) // state.block].reshape(state.rows, -1)
        return QuantizedWeight(codes, scales, None, 4, levels=self._read(module, "quant_map"))
