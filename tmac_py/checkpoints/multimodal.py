"""The text model inside a multimodal checkpoint, as if it had been saved by itself."""

import re
from typing import Any

from tmac_py.checkpoints.tensor_store import TensorStore

_TEXT_MODEL = re.compile(r"(model\.)?(language_model|text_model)\.(model\.)?")
_INHERITED = ("architectures", "tie_word_embeddings", "bos_token_id", "eos_token_id", "quantization_config")


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(own := config.get("text_config"), dict):
        return config
    inherited = {key: config[key] for key in _INHERITED if key in config}
    return inherited | {key: value for key, value in own.items() if value is not None or key not in inherited}


def keep_text_model(store: TensorStore) -> str:
    """Drops the vision and audio towers. Returns what stood in place of "model." in the names."""
    prefix, kept = "model.", {}
    is_nested = any(map(_TEXT_MODEL.match, store.index))
    for name, stored in store.index.items():
        match = _TEXT_MODEL.match(name)
        if (rest := name[match.end() :] if match else name).startswith("lm_head."):
            kept[rest] = stored
        elif match:
            prefix, kept[f"model.{rest}"] = match[0], stored
        elif not is_nested and name.startswith("model."):
            kept[name] = stored
    store.index = kept
    return prefix
