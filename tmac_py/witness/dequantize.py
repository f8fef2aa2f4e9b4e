"""Each quantized layer as floats, straight from its stored tensors.

This is a second, plain reading of every format. It must not call the readers that packing uses, or it would repeat
their faults. Arrays are [column, row] here, so that each step runs along the rows.
"""

import json
from collections.abc import Callable

import numpy as np

from tmac_py.base.errors import Fault
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.config import GptqConfig, ZeroRule
from tmac_py.values.weights import Array, QuantizedWeight

_Read = Callable[[str], Array]
_COLUMNS_AT_ONCE = 32  # so that the steps' results stay in cache
_SAMPLED_ROWS = 64
_FLOAT16_UNDERFLOW = 1e-4  # a block of smaller weights may have a factor that rounds to 0


def _fields(words: Array, bits: int, indices: Array, per_word: int = 0) -> Array:
    """These values of the bit stream that runs down each column of words. With `per_word`, none spans two."""
    size, unsigned = 8 * words.itemsize, words.view(f"<u{words.itemsize}")
    word, shift = (indices // per_word, indices % per_word * bits) if per_word else np.divmod(indices * bits, size)
    values = unsigned[word] >> shift[:, None].astype(unsigned.dtype)
    for index in np.flatnonzero(shift + bits > size):
        values[index] |= unsigned[word[index] + 1] << int(size - shift[index])
    return np.asarray(values & (2**bits - 1))


def _expanded(codes_of: Callable[[Array], Array], groups: Array, scales: Array, offsets: Array) -> Array:
    """W = scale * code + offset, from `scales` and `offsets` of [group, row] and each column's group."""
    scales, offsets = (np.ascontiguousarray(x, np.float32) for x in (scales, offsets))
    matrix = np.empty((len(groups), scales.shape[1]), np.float32)
    for start in range(0, len(groups), _COLUMNS_AT_ONCE):
        columns = np.arange(start, min(start + _COLUMNS_AT_ONCE, len(groups)))
        part = matrix[start : start + _COLUMNS_AT_ONCE]
        part[:] = codes_of(columns)
        part *= scales[groups[columns]]
        part += offsets[groups[columns]]
    return matrix.T


def _from_stream(words: Array, bits: int, groups: Array, scales: Array, zeros: Array, per_word: int = 0) -> Array:
    words, scales = np.ascontiguousarray(words), scales.astype(np.float32)
    return _expanded(lambda columns: _fields(words, bits, columns, per_word), groups, scales, -scales * zeros)


def _even_groups(cols: int, groups: int) -> Array:
    return np.arange(cols) // (cols // groups)


def _gptq(checkpoint: Checkpoint, module: str, read: _Read, rows: int, cols: int) -> Array:
    qweight, qzeros, scales = map(read, ("qweight", "qzeros", "scales"))
    config, size = (
        GptqConfig(checkpoint.settings or {"checkpoint_format": "gptq_v2"}, checkpoint.stored_prefix),
        8 * qweight.itemsize,
    )
    bits = size * len(qweight) // cols
    per_word = 0 if checkpoint.settings else 32 // bits  # EfficientQAT's native format has no config
    rule, one = config.zero_rule(bits), sum(1 << shift for shift in range(0, size, bits))
    if rule is ZeroRule.ADD_TO_WORDS:
        ones = np.array([0x24924924, 0x92492492, 0x49249249] if bits == 3 else [one], f"<u{qzeros.itemsize}")
        qzeros = qzeros.view(ones.dtype) + np.tile(ones, qzeros.shape[1] // len(ones))
    zeros = _fields(np.ascontiguousarray(qzeros.T), bits, np.arange(rows), per_word).T.astype(np.float32)
    zeros = (zeros + 1) % 2**bits if rule is ZeroRule.ADD_TO_FIELDS else zeros + (0.5 if bits == 1 else 0)
    if f"{module}.g_idx" in checkpoint.store.index:
        groups = read("g_idx")
    else:
        stated = config.of_module(module, "group_size") or -1
        fits = stated > 0 and np.ceil(cols / stated) == len(scales)
        groups = np.arange(cols) // (stated if fits else int(np.ceil(cols / len(scales))))
    return _from_stream(qweight, bits, groups, scales, zeros, per_word)


def _extended(read: _Read, cols: int) -> Array:
    words = read("qweight")
    return _from_stream(words, 32 * len(words) // cols, read("g_idx"), read("scales"), read("zero_points"))


def _with_levels(read: _Read, rows: int, cols: int) -> Array:
    words, scales = read("qweight"), read("scales").astype(np.float32)
    bits = 32 * len(words) // cols
    tables = np.broadcast_to(read("levels").astype(np.float32), (rows, 2**bits))

    def levels_of(columns: Array) -> Array:
        return np.asarray(tables[np.arange(rows), _fields(words, bits, columns)])

    return _expanded(levels_of, read("g_idx"), scales, -scales * read("zero_points"))


def _bitsandbytes(read: _Read, parts: set[str], rows: int, cols: int) -> Array:
    """The first of a byte's two codes is its high nibble."""
    state = json.loads(bytes(read(next(part for part in parts if "quant_state" in part))))
    sizes = read("weight.absmax").ravel()
    if "weight.nested_absmax" in parts:
        outer = read("weight.nested_absmax")[np.arange(len(sizes)) // state["nested_blocksize"]]
        sizes = read("weight.nested_quant_map")[sizes] * outer + state["nested_offset"]
    table, byte = read("weight.quant_map").astype(np.float32), np.arange(256)
    values = np.column_stack([table[byte // 16], table[byte % 16]])[np.frombuffer(read("weight").tobytes(), np.uint8)]
    values = values.ravel()[: rows * cols] * np.repeat(sizes.astype(np.float32), state["blocksize"])[: rows * cols]
    return np.asarray(values.reshape(rows, cols))


def _awq(read: _Read, cols: int) -> Array:
    def values(words: Array) -> Array:
        by_row = np.empty((*words.shape, 8), np.float32)
        for nibble, row in enumerate((0, 2, 4, 6, 1, 3, 5, 7)):
            by_row[..., row] = words >> 4 * nibble & 15
        return by_row.reshape(len(words), -1)

    qweight, scales = read("qweight"), read("scales").astype(np.float32)
    return _expanded(
        lambda x: values(qweight[x]), _even_groups(cols, len(scales)), scales, -scales * values(read("qzeros"))
    )


def _compressed_tensors(read: _Read, parts: set[str], rows: int, cols: int) -> Array:
    words, scales = read("weight_packed").T, read("weight_scale").T
    bits = 32 * len(words) // cols
    per_word, zeros = 10 if bits == 3 and 32 * len(words) != 3 * cols else 0, np.array(2.0 ** (bits - 1))
    if "weight_zero_point" in parts:
        stored = read("weight_zero_point")
        zeros = zeros + stored.T if stored.itemsize == 1 else _fields(stored, bits, np.arange(rows), per_word).T
    groups = read("weight_g_idx") if "weight_g_idx" in parts else _even_groups(cols, len(scales))
    return _from_stream(words, bits, groups, scales, zeros, per_word)


def _mlx(read: _Read, cols: int) -> Array:
    words, scales = np.ascontiguousarray(read("weight").T), read("scales").T
    bits = 32 * len(words) // cols
    return _expanded(lambda x: _fields(words, bits, x), _even_groups(cols, len(scales)), scales, read("biases").T)


def _bitdistiller(read: _Read, cols: int) -> Array:
    words, scales = read("qweight").T, read("scales").T
    bits, groups = 32 * len(words) // cols, int(np.nonzero(scales)[0].max()) + 1
    zeros = _fields(np.ascontiguousarray(read("qzeros").T), bits, np.arange(groups))
    return _from_stream(words, bits, _even_groups(cols, groups), scales[:groups], zeros)


def _bitnet(checkpoint: Checkpoint, read: _Read) -> Array:
    if (stored := read("weight")).dtype != np.uint8:
        latent = stored.astype(np.float32)
        size = np.float32(max(np.abs(latent).mean(dtype=np.float64), 1e-5))
        return np.asarray(np.clip(np.round(latent * (1 / size)), -1, 1) * size)
    signs, scale = np.vstack([stored // 4**quarter % 4 for quarter in range(4)]) - np.float32(1), read("weight_scale")
    divides = str((checkpoint.settings or {}).get("linear_class", "bitlinear")).lower() == "bitlinear"
    return np.asarray(signs * float(scale.ravel()[0]) ** (-1 if divides else 1))


def stored_matrix(checkpoint: Checkpoint, module: str, rows: int, cols: int) -> Array:
    """[row, column], of the shape that transformers expects."""
    parts = {part for part in checkpoint.format.parts if f"{module}.{part}" in checkpoint.store.index}

    def read(part: str) -> Array:
        return checkpoint.store.read(f"{module}.{part}")

    if "weight_packed" in parts:
        return _compressed_tensors(read, parts, rows, cols)
    if "biases" in parts:
        return _mlx(read, cols)
    if "weight.absmax" in parts:
        return _bitsandbytes(read, parts, rows, cols)
    if "levels" in parts:
        return _with_levels(read, rows, cols)
    if "weight" in parts:
        return _bitnet(checkpoint, read)
    if "zero_points" in parts:
        return _extended(read, cols)
    others = {"AWQ": _awq, "BitDistiller": _bitdistiller}
    other = others.get(checkpoint.format.name)
    return other(read, cols) if other else _gptq(checkpoint, module, read, rows, cols)


def unrotated(checkpoint: Checkpoint, module: str, matrix: Array) -> Array:
    """W from W D H, for transformers, which does not rotate a layer's input."""
    stated = (checkpoint.settings or {}).get("hadamard")
    if not stated or module not in stated["modules"]:
        return matrix
    indices = np.arange(size := stated["block_size"])
    block = np.where(np.bitwise_count(indices[:, None] & indices) % 2, -1, 1) / np.sqrt(size)
    signs = np.where(np.array(list(stated["signs"][str(matrix.shape[1])])) == "+", 1, -1).astype(np.float32)
    return np.asarray((matrix.reshape(-1, size) @ block.astype(np.float32)).reshape(matrix.shape) * signs)


def _check_near(module: str, floats: Array, rounded: Array, steps: Array) -> None:
    if not np.mean((rounded - floats) ** 2) <= 1.5 * np.mean(steps**2) / 12 + 1e-20:
        raise Fault(
            "wrong-weights", f"{module} was rounded far from its float weights", "Report this as a fault of tmac"
        )


def check_blocks(module: str, floats: Array, rounded: Array, bits: int) -> None:
    """A stock type must be about as near as an even grid around 0 for each 32 columns."""
    sample, found = (x[:_SAMPLED_ROWS].reshape(-1, 32) for x in (floats, rounded))
    _check_near(module, sample, found, 2 * np.abs(sample).max(axis=-1) / (2**bits - 1) + _FLOAT16_UNDERFLOW)


def rounded_matrix(module: str, floats: Array, rounded: QuantizedWeight) -> Array:
    """The rounding of `--bits` is taken over, once it proves about as near to the floats as the simplest one."""
    rows, groups = rounded.scales.shape
    codes, scales = rounded.codes.reshape(rows, groups, -1), rounded.scales.astype(np.float32)[..., None]
    matrix = (codes - rounded.zero_points.astype(np.float32)[..., None]) * scales
    sample = floats[:_SAMPLED_ROWS].astype(np.float32).reshape(-1, *codes.shape[1:])
    _check_near(module, sample, matrix[:_SAMPLED_ROWS], np.ptp(sample, axis=-1) / (2**rounded.bits - 1))
    return np.asarray(matrix.reshape(rounded.shape))


def check_rows(name: str, floats: Array, rounded: Array, bits: int) -> None:
    """For an embedding or an output layer: each weight is within two steps, and the two have the same scale."""
    steps = np.abs(floats).max(axis=1, keepdims=True) / 2 ** (bits - 1)
    is_near = rounded.shape == floats.shape and (np.abs(rounded - floats) <= 2 * steps + 1e-5).all()
    power = float(np.square(floats).sum(dtype=np.float64))
    if not is_near or abs(float((rounded * floats).sum(dtype=np.float64)) - power) > power / 2**bits + 1e-5:
        raise Fault("wrong-weights", f"{name} lies far from the checkpoint's floats", "Pack it again with `tmac pack`")
