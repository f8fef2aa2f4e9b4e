"""transformers' own model for a config."""

from typing import Any

import torch
import transformers
from torch import nn

from tmac_py.base.errors import InputError


def model_of_config(settings: dict[str, Any]) -> Any:
    models: Any = transformers.AutoModelForCausalLM
    try:
        config = transformers.AutoConfig.for_model(**settings)
        return models.from_config(config, dtype=torch.float32, attn_implementation="sdpa", trust_remote_code=False)
    except Exception as error:  # each kind of model has its own checks
        reason = " ".join(f"{type(error).__name__} {error}".split())[:200]
        raise InputError(f"transformers rejects the model's config ({reason})", "Correct config.json") from None


def model_without_weights(settings: dict[str, Any]) -> Any:
    """Parameters are on the meta device. Buffers, which checkpoints leave out, are real."""

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        return model_of_config(settings).eval()
