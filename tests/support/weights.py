"""Random weights, and GPTQ's packing written bit by bit, unlike the reader."""

import json
from statistics import NormalDist

import numpy as np
from safetensors.numpy import save_file

from tmac_py import QuantizedWeight


def random_weight(rng, rows, cols, bits, group_size, zeros=True):
    groups = (rows, cols // group_size)
    zero_points = rng.integers(0, 2**bits, groups) if zeros else None
    scales = rng.uniform(0.01, 0.03, groups).astype(np.float16)
    return QuantizedWeight(rng.integers(0, 2**bits, (rows, cols), np.uint8), scales, zero_points, bits)


def weight_with_levels(rng, rows, cols, bits, group_size, zeros=False, by_row=False):
    """The levels are in no order."""
    groups, levels = (rows, cols // group_size), rng.standard_normal((rows, 4) if by_row else 2**bits)
    scales, zero_points = rng.uniform(0.01, 0.03, groups), rng.uniform(-0.5, 0.5, groups) if zeros else None
    return QuantizedWeight(rng.integers(0, 2**bits, (rows, cols), np.uint8), scales, zero_points, bits, levels=levels)


def normal_quantiles():
    """NF4's levels, by their definition: 7 quantiles below 0 and 8 above, out to the 96.77th percentile."""
    below, above = ([NormalDist().inv_cdf(p) for p in np.linspace(0.5, 0.9677083, n + 1)[1:]] for n in (7, 8))
    return (np.array([*(-x for x in reversed(below)), 0, *above]) / above[-1]).astype(np.float32)


def as_nf4(matrix, group_size=64):
    groups, levels = matrix.reshape(len(matrix), -1, group_size), normal_quantiles()
    scales = np.abs(groups).max(axis=-1)
    codes = np.searchsorted((levels[1:] + levels[:-1]) / 2, groups / scales[..., None])
    return QuantizedWeight(codes.reshape(matrix.shape), scales, None, 4, levels=levels)


def stored_weights():
    """What the fixtures of the formats with levels hold. float16 keeps every number."""
    codes, scales = np.arange(32 * 64).reshape(32, 64) // 3, (1 + np.arange(64).reshape(32, 2)) / 64
    of_rows = (np.array([-32, -9, 5, 30]) + np.arange(32)[:, None] % 3) / 32
    return {
        "q": QuantizedWeight(codes % 4, scales, scales / 4, 2, levels=of_rows),
        "k": QuantizedWeight(codes % 16, scales, None, 4, levels=(np.arange(16) - 8) ** 3 / 512),
        "v": QuantizedWeight(codes % 4, scales, None, 2),
    }


def trained_weight(rng, rows, cols, bits, group_size, sym=False, g_idx=None):
    """Its codes gather around their zero points, as those of a trained layer do."""
    groups = (rows, cols // group_size)
    zero_points = 2 ** (bits - 1) - (0 if sym else rng.integers(0, 2, groups)) + np.zeros(groups, int)
    centres = zero_points[:, np.arange(cols) // group_size if g_idx is None else g_idx]
    codes = (centres + rng.normal(0, 2**bits / 5, (rows, cols)).round()).clip(0, 2**bits - 1).astype(np.uint8)
    scales = (rng.uniform(3, 6, groups) / 2**bits / cols**0.5).astype(np.float16)
    return QuantizedWeight(codes, scales, zero_points, bits, g_idx=g_idx)


def pack_whole_values(values, bits):
    """EfficientQAT's way: no value is split between two words."""
    per_word = 32 // bits
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % per_word))).astype(np.uint32)
    return (
        (padded.reshape(len(values), -1, per_word) << np.arange(per_word, dtype="u4") * bits).sum(-1, "u4").view("i4")
    )


def pack_rows(values, bits):
    stream = (values.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1).reshape(len(values), -1)
    return np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(np.int32)


def gptq_tensors(name, weight, v1=False, pack_rows=pack_rows):
    zero_points = (weight.zero_points.astype(int) - v1) % 2**weight.bits
    tensors = {
        "qweight": pack_rows(weight.codes, weight.bits).T,
        "qzeros": pack_rows(zero_points.T, weight.bits),
        "scales": weight.scales.T,
        "g_idx": weight.groups_of_columns().astype(np.int32),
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
