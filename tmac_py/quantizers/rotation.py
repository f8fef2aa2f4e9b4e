"""Chooses a model's rotation."""

import math
import re
from collections.abc import Collection

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.quantizers.widths import Shapes
from tmac_py.values.rotation import Rotation

_MODEL_TYPES = ("llama", "mistral", "qwen3", "qwen3_5_text")  # llama.cpp refuses to rotate any other
# Of Qwen3.5: llama.cpp does not rotate the gates, and its converter moves the columns of out_proj.
_LEFT_ALONE = re.compile(r"linear_attn\.(out_proj|in_proj_[ab])$")
_LARGEST_BLOCK = 128


def chosen_rotation(checkpoint: Checkpoint, shapes: Shapes, layers: Collection[str], seed: int) -> Rotation:
    if (kind := checkpoint.config.get("model_type")) not in _MODEL_TYPES:
        raise InputError(
            f"llama.cpp rotates only Llama, Mistral, Qwen3 and Qwen3.5, and this model is {kind}", "Leave out --rotate"
        )
    if not (modules := frozenset(name for name in layers if not _LEFT_ALONE.search(name))):
        raise InputError("llama.cpp rotates none of the layers that are quantized", "Leave out --rotate")
    widths, generator = sorted({shapes[name][1] for name in modules}), np.random.default_rng(seed)
    signs = {width: tuple(generator.choice([-1, 1], width).tolist()) for width in widths}
    return Rotation(math.gcd(_LARGEST_BLOCK, *widths), signs, modules)
