"""Drives llama.cpp's converter. It runs in a process of its own, because it needs its own copy of `gguf`.

The converter writes the metadata, the tokenizer and the vectors. It never sees a matrix: it is handed each one's
row numbers instead, and what it makes of them gives the tensor's name and row order.
"""

import json
import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

_UNUSED_TOKEN = 5


def _pad_vocabulary(writer: Any, size: int) -> None:
    """Some embeddings have more rows than the tokenizer has tokens, and llama.cpp needs the two to agree."""
    tokens, scores, kinds = (
        writer.kv_data[0].get(f"tokenizer.ggml.{key}") for key in ("tokens", "scores", "token_type")
    )
    count = len(tokens.value)
    if count > size:
        raise ValueError(f"the tokenizer has {count} tokens, and the embedding only {size} rows")
    tokens.value = [token.encode() if isinstance(token, str) else token for token in tokens.value]
    tokens.value += [f"[PAD{index}]".encode() for index in range(count, size)]
    kinds.value = [*map(int, kinds.value), *[_UNUSED_TOKEN] * (size - count)]
    if scores:
        scores.value = [*scores.value, *[-10000.0] * (size - count)]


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
    if base.model_arch == gguf.MODEL_ARCH.BITNET:
        members["weight_quant"] = lambda _, row_numbers: row_numbers
        if not (folder / "tokenizer.model").exists():  # Microsoft's has Llama 3's tokenizer
            members["set_vocab"] = base._set_vocab_gpt2
    model = type(base.__name__, (base,), members)(
        folder,
        gguf.LlamaFileType.MOSTLY_F16,
        scratch / "rest.gguf",
        eager=True,
        hparams=hparams,
        model_name=request["name"],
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
    _pad_vocabulary(writer, request["vocab_size"])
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
        reply = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"}
    (scratch / "reply.json").write_text(json.dumps(reply))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
