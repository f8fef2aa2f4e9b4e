"""A checkpoint folder as a lazy mapping from module names to quantized weights."""

import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from tmac_py.checkpoints import gptq
from tmac_py.checkpoints.config import GptqConfig, ZeroRule, read_gptq_config, read_json
from tmac_py.checkpoints.hub import checkpoint_folder
from tmac_py.checkpoints.store import FLOAT_TYPES, TensorStore
from tmac_py.errors import InputError
from tmac_py.specs import WeightSpec
from tmac_py.weights import Array, QuantizedWeight

GPTQ_PARTS = ("qweight", "qzeros", "scales", "g_idx")


class Checkpoint(Mapping[str, QuantizedWeight]):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
        settings = read_gptq_config(folder, self.config)
        self.store = TensorStore(folder)
        self._modules = dict.fromkeys(n.removesuffix(".qweight") for n in self.store.index if n.endswith(".qweight"))
        self._has_warned = False
        if self._modules and settings is None:
            raise InputError(
                f"Unsupported checkpoint: {folder} has packed weights but no quantization config, like EfficientQAT's "
                "native format, so its zero points cannot be read safely",
                "Use the release whose name ends in -GPTQ, or restore quantize_config.json",
            )
        self.gptq = settings or GptqConfig({})

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __contains__(self, name: object) -> bool:
        return name in self._modules

    def __getitem__(self, name: str) -> QuantizedWeight:
        _, cols, bits = self._dimensions(name)
        width = self._group_width(name, cols)
        # A short last group is expressed by splitting all groups to a common size.
        groups = np.arange(0, cols, math.gcd(width, cols)) // width
        codes = gptq.unpack_codes(self.store.read(f"{name}.qweight"), bits)
        scales = self.store.read(f"{name}.scales").T[:, groups]
        try:
            return QuantizedWeight(codes, scales, self._zero_points(name, bits)[:, groups], bits)
        except InputError as error:
            raise InputError(f"In {name}: {error.cause}", error.fix) from None

    def spec(self, name: str) -> WeightSpec:
        """Runs every check that does not need the codes."""
        rows, cols, bits = self._dimensions(name)
        group_size = math.gcd(self._group_width(name, cols), cols)
        off_centre = bool((self._zero_points(name, bits) != 1 << (bits - 1)).any())
        zeros = off_centre or self.gptq.of_module(name, "sym") is False
        return WeightSpec(rows=rows, cols=cols, bits=bits, group_size=group_size, zeros=zeros)

    def _dimensions(self, name: str) -> tuple[int, int, int]:
        if name not in self:
            raise KeyError(name)
        if missing := [part for part in GPTQ_PARTS[:3] if f"{name}.{part}" not in self.store.index]:
            raise InputError(f"The checkpoint lacks {name}.{missing[0]}", "Download all of its files again")
        qweight, qzeros, scales = (self.store.index[f"{name}.{part}"] for part in GPTQ_PARTS[:3])
        unsupported = InputError(
            f"Unsupported checkpoint: {name} has qweight {qweight.dtype} {qweight.shape}, qzeros {qzeros.dtype} "
            f"{qzeros.shape} and scales {scales.dtype} {scales.shape}, which is not GPTQ's int32 layout",
            "Use the model's GPTQ release, or its float weights with --bits",
        )
        shaped = all(len(part.shape) == 2 and all(part.shape) for part in (qweight, qzeros, scales))
        if not shaped or {qweight.dtype, qzeros.dtype} - {"I32", "U32"} or scales.dtype not in FLOAT_TYPES:
            raise unsupported
        rows = qweight.shape[1]
        bits, remainder = divmod(32 * qzeros.shape[1], rows)
        if remainder or scales.shape != (qzeros.shape[0], rows) or 32 * qweight.shape[0] % bits:
            raise unsupported
        if bits not in (2, 3, 4):
            raise InputError(f"Unsupported checkpoint: {name} has {bits} bits", "Use a 2, 3 or 4 bit checkpoint")
        return rows, 32 * qweight.shape[0] // bits, bits

    def _group_width(self, name: str, cols: int) -> int:
        groups = self.store.index[f"{name}.scales"].shape[0]
        if f"{name}.g_idx" in self.store.index:
            g_idx = self.store.read(f"{name}.g_idx")
            width = max(1, int((g_idx == 0).sum()))
            if not np.array_equal(g_idx, np.arange(cols) // width):
                raise InputError(
                    f"Unsupported checkpoint: the g_idx of {name} is scattered (desc_act), which INT_N cannot express",
                    "Use a checkpoint quantized with desc_act=False or static_groups=True",
                )
        else:
            stated = self.gptq.of_module(name, "group_size") or -1
            width = stated if stated > 0 and math.ceil(cols / stated) == groups else math.ceil(cols / groups)
        if math.ceil(cols / width) != groups:
            raise InputError(f"The g_idx of {name} does not fit its {groups} groups", "Download the checkpoint again")
        return width

    def _zero_points(self, name: str, bits: int) -> Array:
        rule = self.gptq.zero_rule(bits)
        zero_points = gptq.unpack_zero_points(self.store.read(f"{name}.qzeros"), bits, rule)
        if self.gptq.of_module(name, "sym") and (zero_points != 1 << (bits - 1)).any():
            raise InputError(
                f"The config says sym, but read as {self.gptq.format} the zero points of {name} are not all "
                f"{1 << (bits - 1)}, so the config misnames the format",
                "Correct checkpoint_format (gptq or gptq_v2) or sym in the quantization config",
            )
        if rule is ZeroRule.ADD_TO_FIELDS and not (self.gptq.producer or self._has_warned or zero_points.all()):
            self._has_warned = True
            warnings.warn(
                f"{name} has zero points of 0. AutoGPTQ overwrites their neighbours when it packs them, so some "
                "weights may be wrong; prefer a gptq_v2 export of this model.",
                stacklevel=2,
            )
        return zero_points


def load_checkpoint(folder: str | Path) -> Mapping[str, QuantizedWeight]:
    """The GPTQ layers of a folder or a hub id, by module name. Each is read when it is looked up."""
    checkpoint = Checkpoint(checkpoint_folder(folder))
    if not checkpoint:
        raise InputError(f"{folder} has no GPTQ layers", "Give a GPTQ checkpoint; `tmac pack --bits` takes float ones")
    return checkpoint
