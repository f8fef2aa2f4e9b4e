"""Random weights, and GPTQ's packing written bit by bit, unlike the reader."""

import json

import numpy as np
from safetensors.numpy import save_file

from tmac_py import QuantizedWeight


def random_weight(rng, rows, cols, bits, group_size, zeros=True):
    groups = (rows, cols // group_size)
    zero_points = rng.integers(0, 2**bits, groups) if zeros else None
    scales = rng.uniform(0.01, 0.03, groups).astype(np.float16)
    return QuantizedWeight(rng.integers(0, 2**bits, (rows, cols), np.uint8), scales, zero_points, bits)


def pack_rows(values, bits):
    stream = (values.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1).reshape(len(values), -1)
    return np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(np.int32)


def gptq_tensors(name, weight, v1=False):
    zero_points = (weight.zero_points.astype(int) - v1) % 2**weight.bits
    tensors = {
        "qweight": pack_rows(weight.codes, weight.bits).T,
        "qzeros": pack_rows(zero_points.T, weight.bits),
        "scales": weight.scales.T,
        "g_idx": np.arange(weight.shape[1], dtype=np.int32) // weight.group_size,
    }
    return {f"{name}.{part}": np.ascontiguousarray(values) for part, values in tensors.items()}


def save_checkpoint(folder, tensors, config, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder
    # Dealt out in turn, so that each layer's tensors lie in several shards.
    files = {name: f"model-{index % shards + 1:05}-of-{shards:05}.safetensors" for index, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in tensors if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder
