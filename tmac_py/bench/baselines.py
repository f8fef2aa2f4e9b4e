"""The peers that speed is measured against."""

from collections.abc import Sequence

from tmac_py.base.errors import InputError
from tmac_py.formats.ggml_types import BLOCKS, TYPE_IDS
from tmac_py.values.block_types import GGML_TYPES, StockSpec
from tmac_py.values.layout import LayerShape
from tmac_py.values.specs import WeightSpec

TORCH = "torch_int4"
_USUAL = {1: "q1_0", 2: "q2_k", 3: "q3_k", 4: "q4_0", 5: "q5_k", 6: "q6_k", 8: "q8_0"}
GGML_BASELINES = tuple(sorted(name.lower() for name in GGML_TYPES))


def ggml_type(baseline: str) -> int:
    return TYPE_IDS[baseline.upper()]


def _block(baseline: str) -> int:
    return 32 if baseline == TORCH else BLOCKS[ggml_type(baseline)][0]


def own_type(spec: WeightSpec) -> list[str]:
    """A stock tensor's natural baseline is ggml's kernel for the same bytes."""
    return [spec.source.name.lower()] if isinstance(spec, StockSpec) else []


def baselines_for(layers: Sequence[LayerShape], wanted: Sequence[str]) -> list[str]:
    """By default, ggml's type of the same width; or Q4_0 if that one's blocks do not fit, as llama.cpp falls back."""
    for baseline in wanted:
        for layer in layers:
            if layer.width % _block(baseline):
                raise InputError(
                    f"{baseline} needs a multiple of {_block(baseline)} columns, and the model has {layer.width}",
                    "Choose another --baseline",
                )
    usual = _USUAL[max(layers, key=lambda x: (not own_type(x.spec), x.spec.rows * x.width)).bits]
    return list(dict.fromkeys(wanted)) or ["q4_0" if any(x.width % _block(usual) for x in layers) else usual]
