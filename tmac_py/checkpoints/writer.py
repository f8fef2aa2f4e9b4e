"""Writes gptq_v2 checkpoints. Version 1 cannot be used: its readers disagree on a zero point of 0."""

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from tmac_py import __version__
from tmac_py.checkpoints import one_bit, words
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.values.weights import Array, QuantizedWeight

SHARD_BYTES = 2 << 30
_COMPANIONS = re.compile(
    r"(tokenizer|special_tokens_map|added_tokens|vocab|merges|chat_template|generation_config)\w*\.(json|model|txt|jinja)"
)


def layer_tensors(name: str, weight: QuantizedWeight) -> dict[str, Array]:
    return {
        f"{name}.qweight": np.ascontiguousarray(words.pack_rows(weight.codes, weight.bits).T),
        f"{name}.qzeros": words.pack_rows(
            weight.zero_points.T.astype(np.uint8), weight.bits
        ),  # 1 bit's half is implied
        f"{name}.scales": np.ascontiguousarray(weight.scales.T, np.float16),
        f"{name}.g_idx": weight.groups_of_columns().astype(np.int32),
    }


def gptq_settings(widths: Mapping[str, tuple[int, int] | None], meta: dict[str, Any]) -> dict[str, Any]:
    """From each layer's bits and group size, or None for a float layer."""
    quantized = [width for width in widths.values() if width]
    usual = Counter(quantized).most_common(1)[0][0]
    dynamic = {
        f"{'+' if width else '-'}:{re.escape(name)}$": {"bits": width[0], "group_size": width[1]} if width else {}
        for name, width in widths.items()
        if width != usual
    }
    settings = {"quant_method": "gptq", "checkpoint_format": "gptq_v2", "format": "gptq_v2"}
    own = {"quant_method": one_bit.METHOD, one_bit.VERSION_KEY: one_bit.VERSION}
    return {
        **settings,
        **(own if min(quantized)[0] == 1 else {}),
        **{"bits": usual[0], "group_size": usual[1], "sym": False, "desc_act": False, "lm_head": False},
        **({"dynamic": dynamic} if dynamic else {}),
        "meta": {"quantizer": [f"tmac:{__version__}"], **meta},
    }


def _shards(
    source: Checkpoint, layers: Iterable[str], load: Callable[[str], QuantizedWeight]
) -> Iterator[dict[str, Array]]:
    shard: dict[str, Array] = {}
    replaced = {f"{name}.weight": name for name in layers}
    for name in source.store.index:
        if sum(tensor.nbytes for tensor in shard.values()) >= SHARD_BYTES:
            yield shard
            shard = {}
        if name in replaced:
            shard |= layer_tensors(replaced[name], load(replaced[name]))
        else:
            shard[name] = np.ascontiguousarray(source.store.read(name))
    yield shard


def save_tensors(tensors: dict[str, Array], path: Path) -> None:
    """safetensors words the system's errors as its own. Here a full disk is an OSError, as everywhere else."""
    try:
        save_file(tensors, path, metadata={"format": "pt"})
    except SafetensorError as error:
        if number := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(number[1]), os.strerror(int(number[1])), path.parent) from None
        raise


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def write_checkpoint(
    folder: Path,
    source: Checkpoint,
    layers: Iterable[str],
    load: Callable[[str], QuantizedWeight],
    settings: dict[str, Any],
) -> None:
    """Fills an empty folder with `source`, in which `load` gives the weights of `layers`."""
    _write_json(folder / "config.json", source.config | {"quantization_config": settings})
    _write_json(folder / "quantize_config.json", settings)
    for path in source.folder.iterdir():
        if _COMPANIONS.fullmatch(path.name):
            shutil.copyfile(path, folder / path.name)
    contents, size = [], 0
    for index, shard in enumerate(_shards(source, layers, load)):
        save_tensors(shard, folder / str(index))
        shutil.copymode(folder / "config.json", folder / str(index))  # safetensors makes it private
        contents.append(list(shard))
        size += sum(tensor.nbytes for tensor in shard.values())
    weight_map: dict[str, str] = {}
    for index, names in enumerate(contents):
        number = f"-{index + 1:05}-of-{len(contents):05}" * (len(contents) > 1)
        weight_map |= dict.fromkeys(names, (folder / str(index)).rename(folder / f"model{number}.safetensors").name)
    if len(contents) > 1:
        listing = {"metadata": {"total_size": size}, "weight_map": weight_map}
        _write_json(folder / "model.safetensors.index.json", listing)
