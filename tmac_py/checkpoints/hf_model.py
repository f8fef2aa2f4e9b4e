"""transformers' own model for a config."""

import json
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from torch import nn

from tmac_py.base.errors import InputError


class _WithOutputLayer(nn.Module):
    """For the text model of a wrapper, which some families have only as a bare decoder."""

    base_model_prefix = "model"

    def __init__(self, decoder: Any) -> None:
        super().__init__()
        self.model, self.config = decoder, decoder.config
        self.lm_head = nn.Linear(self.config.hidden_size, self.config.vocab_size, bias=False)

    @property
    def base_model(self) -> Any:
        return self.model

    def get_input_embeddings(self) -> Any:
        return self.model.get_input_embeddings()

    def get_output_embeddings(self) -> nn.Module:
        return self.lm_head

    def forward(self, tokens: torch.Tensor, **options: Any) -> Any:
        return SimpleNamespace(logits=self.lm_head(self.model(tokens, **options).last_hidden_state))


def _with_infinity(value: dict[str, Any]) -> Any:
    """transformers saves infinity as {"__float__": "Infinity"}, which JSON has no number for."""
    return float(value["__float__"]) if value.keys() == {"__float__"} else value


def model_of_config(settings: dict[str, Any], attention: str | None = None) -> Any:
    """The attention is torch's fused one where the model supports that, unless `attention` names another."""
    classes: Any = transformers
    options = {"dtype": torch.float32, "trust_remote_code": False, "attn_implementation": attention}
    try:
        config = classes.AutoConfig.for_model(**json.loads(json.dumps(settings), object_hook=_with_infinity))
        if type(config) in classes.MODEL_FOR_CAUSAL_LM_MAPPING:
            return classes.AutoModelForCausalLM.from_config(config, **options)
        return _WithOutputLayer(classes.AutoModel.from_config(config, **options))
    except Exception as error:  # each kind of model has its own checks
        reason = " ".join(f"{type(error).__name__} {error}".split())[:200]
        fix = "Correct config.json" + " or attn_implementation" * bool(attention)
        raise InputError(f"transformers rejects the model's config ({reason})", fix) from None


def model_without_weights(settings: dict[str, Any], attention: str | None = None) -> Any:
    """Parameters are on the meta device. Buffers, which checkpoints leave out, are real."""

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        return model_of_config(settings, attention).eval()
