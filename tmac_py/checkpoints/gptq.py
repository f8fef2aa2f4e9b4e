"""GPTQ's layers, and those of EfficientQAT's native format, which has the same tensors."""

import math
import warnings

import numpy as np

from tmac_py.base.errors import Inference, InputError
from tmac_py.checkpoints import bit_packing
from tmac_py.checkpoints.config import GptqConfig, ZeroRule
from tmac_py.checkpoints.layer_format import OTHER_RELEASE, LayerFormat, LayerInfo
from tmac_py.checkpoints.tensor_store import FLOAT_TYPES, WORD_BITS, TensorStore
from tmac_py.values.weights import Array, QuantizedWeight

_SAMPLED_ROWS = 512


def mean_level(weight: QuantizedWeight) -> float | None:
    """The mean of code - zero point, if certain to a tenth. It is 0 in trained weights, and 1 or -1 in misread ones."""
    rows, groups = slice(_SAMPLED_ROWS), weight.groups_of_columns()
    means = (weight.codes[rows].astype(np.float32) - weight.zero_points[rows][:, groups]).mean(axis=1)
    return float(means.mean()) if len(means) >= 32 and means.std() < 0.05 * len(means) ** 0.5 else None


class Gptq(LayerFormat):
    parts: tuple[str, ...] = ("qweight", "qzeros", "scales", "g_idx")
    bit_widths: tuple[int, ...] = (2, 3, 4, 8)

    def __init__(self, store: TensorStore, config: GptqConfig) -> None:
        super().__init__(store)
        self.config, self.name, self.producer = config, config.format, config.producer
        self._has_warned = self._has_checked_zero_points = False

    def unsupported(self, module: str) -> InputError:
        qweight, qzeros, scales = (self.stored(module, part) for part in self.parts[:3])
        is_awq = len(scales.shape) == 2 and qweight.shape[1:] == qzeros.shape[1:] == (scales.shape[1] // 8,)
        return InputError(
            f"Unsupported checkpoint: {module} has qweight {qweight.dtype} {qweight.shape}, qzeros {qzeros.dtype} "
            f"{qzeros.shape} and scales {scales.dtype} {scales.shape}, which is "
            + ("the AWQ layout" if is_awq else f"not the {self.name} layout"),
            OTHER_RELEASE,
        )

    def _shapes(self, module: str) -> tuple[int, int, int, int]:
        """The rows, the bits of a word, and the words for a row's codes and for a group's zero points."""
        qweight, qzeros, scales = (self.stored(module, part) for part in self.parts[:3])
        shaped = all(len(part.shape) == 2 and all(part.shape) for part in (qweight, qzeros, scales))
        typed = qweight.dtype in WORD_BITS and WORD_BITS[qweight.dtype] == WORD_BITS.get(qzeros.dtype)
        if not (
            shaped and typed and scales.dtype in FLOAT_TYPES and scales.shape == (qzeros.shape[0], qweight.shape[1])
        ):
            raise self.unsupported(module)
        return qweight.shape[1], WORD_BITS[qweight.dtype], qweight.shape[0], qzeros.shape[1]

    def _dimensions(self, module: str) -> tuple[int, int, int]:
        rows, word_bits, code_words, zero_words = self._shapes(module)
        bits, remainder = divmod(word_bits * zero_words, rows)
        if remainder or word_bits * code_words % bits or (bits == 3 and word_bits != 32):
            raise self.unsupported(module)
        if bits not in self.bit_widths:
            raise InputError(f"Unsupported checkpoint: {module} has {bits} bits", "Use 2, 3, 4 or 8 bits")
        return rows, word_bits * code_words // bits, bits

    def _groups(self, module: str, cols: int) -> tuple[int, Array | None]:
        """The widest group's size, and a g_idx unless the groups are contiguous and can be made equal."""
        groups = self.store.index[f"{module}.scales"].shape[0]
        if f"{module}.g_idx" in self.store.index:
            g_idx = self.store.read(f"{module}.g_idx")
        else:
            stated = self.config.of_module(module, "group_size") or -1
            g_idx = np.arange(cols) // (stated if stated > 0 and -(-cols // stated) == groups else -(-cols // groups))
        if g_idx.shape != (cols,) or g_idx.dtype.kind not in "iu" or (g_idx.min(), g_idx.max()) != (0, groups - 1):
            raise InputError(f"The g_idx of {module} does not fit its {groups} groups", "Download the checkpoint again")
        width = int(np.bincount(g_idx.astype(np.int64)).max())
        is_in_order = np.array_equal(g_idx, np.arange(cols) // width)
        # A short last group is expressed by splitting all groups to a common size, if the kernels have that size.
        return width, None if is_in_order and (cols % width == 0 or math.gcd(width, cols) % 32 == 0) else g_idx

    def _unpack(self, packed: Array, bits: int, count: int) -> Array:
        return bit_packing.unpack_rows(packed, bits)

    def _zero_points(self, module: str, rows: int, bits: int) -> Array:
        rule, stored = self.config.zero_rule(bits), self.store.read(f"{module}.qzeros")
        fields = self._unpack(
            bit_packing.add_ones(stored, bits) if rule is ZeroRule.ADD_TO_WORDS else stored, bits, rows
        ).T
        zero_points = (fields + np.uint8(1)) & np.uint8(2**bits - 1) if rule is ZeroRule.ADD_TO_FIELDS else fields
        if self.config.of_module(module, "sym") and (zero_points != 1 << (bits - 1)).any():
            raise InputError(
                f"The config says sym, but read as {self.name} the zero points of {module} are not all "
                f"{1 << (bits - 1)}, so the config misnames the format",
                "Correct checkpoint_format (gptq or gptq_v2) or sym in the quantization config",
            )
        if rule is ZeroRule.ADD_TO_FIELDS and not (self.producer or self._has_warned or zero_points.all()):
            self._has_warned = True
            warnings.warn(
                f"{module} has zero points of 0. AutoGPTQ overwrites their neighbours when it packs them, so some "
                "weights may be wrong; prefer a gptq_v2 export of this model.",
                stacklevel=2,
            )
        return zero_points

    def info(self, module: str) -> LayerInfo:
        rows, cols, bits = self._dimensions(module)
        width, g_idx = self._groups(module, cols)
        off_centre = bool((self._zero_points(module, rows, bits) != 1 << (bits - 1)).any())
        zeros = off_centre or self.config.of_module(module, "sym") is False
        size = math.gcd(width, cols) if g_idx is None else width
        return LayerInfo(rows=rows, cols=cols, bits=bits, group_size=size, zeros=zeros, g_idx=g_idx)

    def load(self, module: str) -> QuantizedWeight:
        rows, cols, bits = self._dimensions(module)
        width, g_idx = self._groups(module, cols)
        groups = np.arange(0, cols, math.gcd(width, cols)) // width if g_idx is None else slice(None)
        codes = self._unpack(self.store.read(f"{module}.qweight").T, bits, cols)
        scales, zero_points = self.store.read(f"{module}.scales").T, self._zero_points(module, rows, bits)
        weight = QuantizedWeight(codes, scales[:, groups], zero_points[:, groups], bits, g_idx=g_idx)
        if not self._has_checked_zero_points:
            self._check_zero_points(module, weight)
            self._has_checked_zero_points = True
        return weight

    def _check_zero_points(self, module: str, weight: QuantizedWeight) -> None:
        level = None if self.producer.startswith("tmac") else mean_level(weight)  # a user's own may lie anywhere
        if level and abs(level - (1 if self.name == "gptq_v2" else -1)) < 0.25:
            raise Inference(
                "zero-points",
                f"Read as {self.name}, the weights of {module} lie a whole step off centre, as they do when the config "
                "names the wrong version",
                f"Set checkpoint_format to {'gptq' if self.name == 'gptq_v2' else 'gptq_v2'} in the config files",
            )


class EfficientQat(Gptq):
    """It has no config, stores zero points as they are, and never splits a value between two words."""

    def __init__(self, store: TensorStore, widths: list[int]) -> None:
        """`widths` are the model's, for a layer without a g_idx to tell its own."""
        super().__init__(store, GptqConfig({"checkpoint_format": "gptq_v2"}))
        self.name, self._widths = "EfficientQAT native", widths

    def _dimensions(self, module: str) -> tuple[int, int, int]:
        rows, word_bits, code_words, zero_words = self._shapes(module)
        g_idx = self.store.index.get(f"{module}.g_idx")
        fitting = {
            (cols, bits)
            for bits in (2, 3, 4, 8)
            for cols in (g_idx.shape if g_idx else self._widths if bits == 3 else [code_words * 32 // bits])
            if (code_words, zero_words) == (-(-cols // (32 // bits)), -(-rows // (32 // bits)))
        }
        if word_bits != 32 or len(fitting) != 1:
            raise InputError(self.unsupported(module).cause, "If it is a GPTQ checkpoint, restore quantize_config.json")
        return rows, *fitting.pop()

    def _unpack(self, packed: Array, bits: int, count: int) -> Array:
        return bit_packing.unpack_whole_values(packed, bits)[:, :count]

    def _check_zero_points(self, module: str, weight: QuantizedWeight) -> None:
        if (weight.zero_points == 2 ** (weight.bits - 1) - 1).all() or abs((mean_level(weight) or 0) - 1) < 0.25:
            raise InputError(
                "The checkpoint has no quantization config, like EfficientQAT's native format, but its zero points are "
                "one too low for that, like those of GPTQ v1",
                "Restore its quantize_config.json",
            )
