"""Drives llama.cpp's converter. It runs in a process of its own, because it needs its own copy of `gguf`.

The converter writes the architecture's metadata and the vectors. It never sees a matrix: it is handed each one's
row numbers instead, and what it makes of them gives the tensor's name and row order.
"""

import json
import logging
import re
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

_UNKNOWN_PRE_TOKENIZER = (
    "its tokenizer splits text by rules that llama.cpp does not have (pre_tokenizer in tokenizer.json)",
    "Use a model that splits text as GPT-2, Llama 3, Qwen2, Mistral or GPT-4o does, or a newer tmac",
)


def _set_pre_tokenizer(model: Any) -> None:
    from transformers import PreTrainedTokenizerFast

    if (file := model.dir_model / "tokenizer.json").exists():
        classes: Any = PreTrainedTokenizerFast
        model.gguf_writer.add_tokenizer_pre(model.get_vocab_base_pre(classes(tokenizer_file=str(file))))


def _explained(error: Exception) -> tuple[str, str]:
    """The cause and the fix."""
    place, said = traceback.extract_tb(error.__traceback__)[-1], " ".join(str(error).split())[:600]
    if place.name == "get_vocab_base_pre":
        return _UNKNOWN_PRE_TOKENIZER
    if found := re.match("Can not map tensor (.*)", said):
        return f"llama.cpp has no place for its tensor {found[1]}", "Use a release of the model with its usual layers"
    cause = f"llama.cpp's converter stopped with {type(error).__name__}: {said or place.line}"
    return cause, "Check that config.json is this model's own, complete and unchanged"


def _convert(request: dict[str, Any], scratch: Path) -> dict[str, Any]:
    sys.path[:0] = [request["source"], str(Path(request["source"], "gguf-py"))]
    import gguf
    import torch
    from conversion import get_model_class
    from conversion.base import ModelBase

    folder = Path(request["folder"])
    with np.load(scratch / "vectors.npz") as stored:
        vectors = {name: partial(torch.from_numpy, stored[name]) for name in stored}
    hparams = ModelBase.load_hparams(folder, False) | {"vocab_size": request["vocab_size"]}
    hparams.pop("quantization_config", None)
    base = get_model_class(request["architecture"])
    members = {"model_arch": base.model_arch, "index_tensors": lambda *_, **__: dict(vectors)}
    members["set_vocab"] = _set_pre_tokenizer
    if base.model_arch == gguf.MODEL_ARCH.BITNET:
        members["weight_quant"] = lambda _, row_numbers: row_numbers
    model = type(base.__name__, (base,), members)(
        folder,
        gguf.LlamaFileType.MOSTLY_F16,
        scratch / "rest.gguf",
        eager=True,
        hparams=hparams,
    )

    matrices = {}
    for name, rows in request["matrices"].items():
        probe = torch.arange(2 * rows, dtype=torch.float32).reshape(rows, 2)
        block = next((int(part) for part in name.split(".") if part.isdecimal()), None)
        ((new_name, moved),) = model.modify_tensors(probe.clone(), f"{name}.weight", block)
        order = (moved[:, 0] // 2).long()
        if not (torch.equal(order.sort().values, torch.arange(rows)) and torch.equal(moved, probe[order])):
            raise ValueError(f"it does more to {name} than reorder its rows")
        matrices[name] = {"name": new_name, "order": None if torch.equal(moved, probe) else order.tolist()}

    model.prepare_tensors()
    writer = model.gguf_writer
    writer.get_total_parameter_count = lambda: (request["parameters"], request["parameters"], 0, 0)
    model.prepare_metadata(vocab_only=False)
    if request["activation"]:
        writer.add_hidden_act(request["activation"])
    writer.write_header_to_file(path=scratch / "rest.gguf")
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"matrices": matrices}


def main(scratch: Path) -> None:
    logging.disable(logging.WARNING)
    try:
        reply = _convert(json.loads((scratch / "request.json").read_text()), scratch)
    except Exception as error:  # the converter and transformers report bad input with every kind of exception
        reply = {"error": _explained(error)}
    (scratch / "reply.json").write_text(json.dumps(reply))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
