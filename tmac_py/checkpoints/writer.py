"""Writes a checkpoint in the most widely read form that holds its layers: gptq_v2, or one of tmac's extensions of it.

GPTQ's version 1 cannot be used: its readers disagree on a zero point of 0.
"""

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from tmac_py import __version__
from tmac_py.base.errors import InputError
from tmac_py.base.permissions import keep_as_private
from tmac_py.checkpoints import bit_packing, extended, one_bit
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.values.rotation import Rotation
from tmac_py.values.weights import Array, QuantizedWeight

SHARD_BYTES = 2 << 30
_HEAD = "lm_head"
_COMPANIONS = re.compile(
    r"(tokenizer|special_tokens_map|added_tokens|vocab|merges|chat_template|generation_config)\w*\.(json|model|txt|jinja)"
)


@dataclass(frozen=True, slots=True)
class _Traits:
    """What decides the format and its settings."""

    width: tuple[int, int]
    fits_gptq: bool
    is_symmetric: bool
    is_scattered: bool
    has_levels: bool


def _traits(name: str, weight: QuantizedWeight) -> _Traits:
    rows, cols = weight.shape
    if cols * weight.bits % 32:
        raise InputError(f"Words cannot hold the {cols} columns of {name} at {weight.bits} bits", "Leave it float")
    fields = weight.zero_points.astype(np.float32) - (0.5 if weight.bits == 1 else 0)  # 1 bit's half is implied
    is_whole = np.array_equal(fields, fields.round().clip(0, 2**weight.bits - 1))
    return _Traits(
        width=(weight.bits, weight.group_size),
        fits_gptq=is_whole and not rows * weight.bits % 32 and np.abs(weight.scales).max() <= np.finfo(np.float16).max,
        is_symmetric=weight.levels is None and bool((weight.zero_points == 1 << (weight.bits - 1)).all()),
        is_scattered=weight.g_idx is not None,
        has_levels=weight.levels is not None,
    )


def _layer_tensors(name: str, weight: QuantizedWeight, is_extended: bool) -> dict[str, Array]:
    def floats(values: Array) -> Array:
        return np.ascontiguousarray(values.T, np.float32 if is_extended and values.dtype != np.float16 else np.float16)

    tensors = {
        "qweight": np.ascontiguousarray(bit_packing.pack_rows(weight.codes, weight.bits).T),
        "scales": floats(weight.scales),
        "g_idx": weight.groups_of_columns().astype(np.int32),
    }
    if weight.levels is not None:
        tensors["levels"] = floats(weight.levels.T)
    if is_extended:
        tensors["zero_points"] = floats(weight.zero_points)
    else:
        tensors["qzeros"] = bit_packing.pack_rows(weight.zero_points.T.astype(np.uint8), weight.bits)
    return {f"{name}.{part}": values for part, values in tensors.items()}


def _settings(traits: Mapping[str, _Traits], floats: Iterable[str], rotation: Rotation | None) -> dict[str, Any]:
    usual = Counter(x.width for x in traits.values()).most_common(1)[0][0]
    dynamic: dict[str, dict[str, int]] = {f"-:{re.escape(name)}$": {} for name in floats}
    for name, (bits, group_size) in ((name, x.width) for name, x in traits.items() if x.width != usual):
        dynamic[f"+:{re.escape(name)}$"] = {"bits": bits, "group_size": group_size}
    layout, own = "gptq_v2", dict[str, Any]()
    has_levels = any(x.has_levels for x in traits.values())
    if rotation or has_levels or not all(x.fits_gptq for x in traits.values()):
        # Under GPTQ's own quant_method, as transformers passes over one that it does not know, and loads at random.
        version = extended.VERSION_WITH_LEVELS if has_levels else extended.VERSION
        layout, own = extended.FORMAT, {one_bit.VERSION_KEY: version}
        own |= {extended.ROTATION_KEY: extended.rotation_settings(rotation)} if rotation else {}
    elif any(x.width[0] == 1 for x in traits.values()):
        own = {"quant_method": one_bit.METHOD, one_bit.VERSION_KEY: one_bit.VERSION}
    return {
        **{"quant_method": "gptq", "checkpoint_format": layout, "format": layout},
        **{"bits": usual[0], "group_size": usual[1], "sym": all(x.is_symmetric for x in traits.values())},
        **{"desc_act": any(x.is_scattered for x in traits.values()), "lm_head": _HEAD in traits},
        **({"dynamic": dynamic} if dynamic else {}),
        **own,
    }


def _shards(
    source: Checkpoint, layers: Collection[str], tensors_of: Callable[[str], dict[str, Array]]
) -> Iterator[dict[str, Array]]:
    shard: dict[str, Array] = {}
    replaced = {f"{name}.weight": name for name in layers}
    for name in dict.fromkeys([*source.store.index, *replaced]):  # a tied output layer is not in the source
        if sum(tensor.nbytes for tensor in shard.values()) >= SHARD_BYTES:
            yield shard
            shard = {}
        if name in replaced:
            shard |= tensors_of(replaced[name])
        else:
            shard[name] = np.asarray(source.store.read(name), order="C")
    yield shard


def _config(source: Checkpoint, settings: dict[str, Any]) -> dict[str, Any]:
    config = source.config | {"quantization_config": settings}
    if source.config is not source.whole_config:  # only the text model is written
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

        config["architectures"] = [
            MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(str(config["model_type"])) or source.architecture
        ]
    return config | ({"tie_word_embeddings": False} if settings["lm_head"] else {})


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
    layers: Collection[str],
    load: Callable[[str], QuantizedWeight],
    floats: Iterable[str],
    meta: dict[str, Any],
    rotation: Rotation | None = None,
) -> None:
    """Fills an empty folder with `source`, in which `load` gives the weights of `layers`. `floats` are the layers of
    its blocks that stay as they are."""
    # The format depends on every layer, and the model may not fit in memory, so each layer is loaded twice.
    settings = _settings({name: _traits(name, load(name)) for name in layers}, floats, rotation)
    settings["meta"] = {"quantizer": [f"tmac:{__version__}"], **meta}
    is_extended = settings["checkpoint_format"] == extended.FORMAT
    _write_json(folder / "config.json", _config(source, settings))
    _write_json(folder / "quantize_config.json", settings)
    for path in source.folder.iterdir():
        if _COMPANIONS.fullmatch(path.name):
            shutil.copyfile(path, folder / path.name)
    contents, size = [], 0
    for index, shard in enumerate(_shards(source, layers, lambda name: _layer_tensors(name, load(name), is_extended))):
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
    for path in (folder, *folder.iterdir()):
        keep_as_private(path, source.weight_files)
