"""The settings of attention, positions and routing that llama.cpp's converter would drop in silence."""

import math
import warnings
from typing import Any

from gguf import GGUFValue, GGUFValueType

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import architecture_of
from tmac_py.formats.container import Container, Metadata

# "dynamic" changes nothing within max_position_embeddings, which is the file's context.
_USUAL_ROPES = ("default", "linear", "dynamic", "yarn")
_ROPES = {
    **dict.fromkeys(("Llama", "LLaMA", "Mistral"), (*_USUAL_ROPES, "llama3")),
    **dict.fromkeys(("Qwen2", "Qwen3"), _USUAL_ROPES),
    **dict.fromkeys(("Bitnet", "BitNet"), ("default", "dynamic")),
    "Phi3": ("default", "longrope"),
}
_FIXED_IN_YARN = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
_NORMALIZED_ROUTERS = ("Qwen3Moe",)
_DEFAULT_WINDOW = 4096  # transformers', for Mistral and Qwen
_OTHER_MODEL = "Use a release of the model without it"


def _family(checkpoint: Checkpoint) -> str:
    return architecture_of(checkpoint).removesuffix("ForCausalLM")


def _rope(checkpoint: Checkpoint) -> tuple[str, dict[str, Any]]:
    config = checkpoint.config
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise InputError("The rope settings in config.json are not a JSON object", "Correct them")
    kind = str(rope.get("rope_type") or rope.get("type") or "default").lower()
    return "longrope" if _family(checkpoint) == "Phi3" and kind in ("su", "yarn") else kind, rope


def check_positions(checkpoint: Checkpoint) -> None:
    family, (kind, rope) = _family(checkpoint), _rope(checkpoint)
    if family in _NORMALIZED_ROUTERS and not checkpoint.config.get("norm_topk_prob"):
        cause = f"Unsupported checkpoint: norm_topk_prob is not set, and llama.cpp always normalizes {family}'s router"
        raise InputError(cause, "Use a release of the model that sets it")
    if family not in _ROPES:  # nothing is known beforehand, and the check against transformers decides
        return
    if kind not in _ROPES[family]:
        raise InputError(f"Unsupported checkpoint: llama.cpp has no rope_type {kind} for {family}", _OTHER_MODEL)
    for key, fixed in _FIXED_IN_YARN.items() if kind == "yarn" else ():
        if rope.get(key) not in (None, fixed):
            raise InputError(
                f"Unsupported checkpoint: its YaRN {key} is {rope[key]}, and llama.cpp always takes {fixed}",
                _OTHER_MODEL,
            )


def _attention_factor(checkpoint: Checkpoint) -> float | None:
    """What llama.cpp must multiply the rotations by, if not what the converter assumes."""
    kind, rope = _rope(checkpoint)
    factor, stated = rope.get("factor"), rope.get("attention_factor")
    if kind == "longrope":
        original = rope.get(key := "original_max_position_embeddings") or checkpoint.config.get(key, 4096)
        return stated or (math.sqrt(1 + math.log(max(factor, 1), original)) if factor else None)
    if kind != "yarn" or not factor:
        return None

    def magnitude(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    if not stated and rope.get("mscale") and rope.get("mscale_all_dim"):
        stated = magnitude(rope["mscale"]) / magnitude(rope["mscale_all_dim"])
    return stated / magnitude(1) if stated else None


def _sliding_window(checkpoint: Checkpoint) -> int | None:
    """If any layer has one in transformers."""
    config, family = checkpoint.config, _family(checkpoint)
    if family not in _ROPES:
        kinds, window = config.get("layer_types") or ["sliding_attention"], config.get("sliding_window")
        is_used = config.get("use_sliding_window") is not False and "sliding_attention" in kinds
        return window if is_used and isinstance(window, int) and window > 0 else None
    if family.startswith("Qwen"):
        by_depth = config.get("max_window_layers", 28) < config["num_hidden_layers"]
        has_sliding = "sliding_attention" in config["layer_types"] if config.get("layer_types") else by_depth
        is_used = bool(config.get("use_sliding_window")) and has_sliding
    else:
        is_used = family in ("Mistral", "Phi3")
    window = config.get("sliding_window", None if family == "Phi3" else _DEFAULT_WINDOW)
    return window if is_used and isinstance(window, int) and window > 0 else None


def position_metadata(checkpoint: Checkpoint, converted: Container) -> Metadata:
    """Corrections to the converter's."""
    prefix, corrections = converted.get("general.architecture"), {}
    if _family(checkpoint) in _ROPES and (factor := _attention_factor(checkpoint)):
        corrections[f"{prefix}.rope.scaling.attn_factor"] = GGUFValue(factor, GGUFValueType.FLOAT32)
    context = converted.get(f"{prefix}.context_length")
    is_applied = _family(checkpoint) not in _ROPES and converted.get(f"{prefix}.attention.sliding_window")
    if (window := _sliding_window(checkpoint)) and window < context and not is_applied:
        warnings.warn(
            f"The model has a sliding window of {window} tokens, which llama.cpp would ignore. So the file's context "
            f"is {window} tokens, not {context}.",
            stacklevel=2,
        )
        corrections[f"{prefix}.context_length"] = GGUFValue(window, GGUFValueType.UINT32)
    return corrections
