"""GPTQ's packed tensors. Along the packed axis the words form one bit stream, lowest bit first."""

import numpy as np
from numpy.typing import NDArray

from tmac_py.checkpoints.config import ZeroRule
from tmac_py.weights import Array

# What GPTQModel subtracts from each word. Its 3-bit constants are misplaced, and must be undone as they are.
_WORD_ONES = {2: [0x55555555], 3: [0x24924924, 0x92492492, 0x49249249], 4: [0x11111111]}


def unpack_rows(words: Array, bits: int) -> NDArray[np.uint8]:
    """(rows, n) words to (rows, 32 * n / bits) values. Every `bits` bytes hold eight values."""
    octets = np.ascontiguousarray(words).view(np.uint8).reshape(len(words), -1, bits)
    values = np.empty(octets.shape[:2], "<u8")
    for start in range(0, len(words), 32):  # a few rows at a time stay in cache
        part = octets[start : start + 32]
        spread = part[..., 0].astype("<u8")
        for byte in range(1, bits):
            spread |= part[..., byte].astype("<u8") << 8 * byte
        # Halve the runs of values until each has a byte of its own.
        for count, run_starts in ((4, 1), (2, 0x0000000100000001), (1, 0x0001000100010001)):
            lower = ((1 << count * bits) - 1) * run_starts
            spread = spread & lower | (spread >> count * bits & lower) << 8 * count
        values[start : start + 32] = spread
    return values.view(np.uint8)


def unpack_codes(qweight: Array, bits: int) -> NDArray[np.uint8]:
    """(M, K)"""
    return unpack_rows(qweight.T, bits)


def unpack_zero_points(qzeros: Array, bits: int, rule: ZeroRule) -> NDArray[np.uint8]:
    """(M, G)"""
    words = qzeros.view("<u4")
    if rule is ZeroRule.ADD_TO_WORDS:
        words = words + np.resize(np.array(_WORD_ONES[bits], "<u4"), words.shape[1])
    fields = unpack_rows(words, bits)
    if rule is ZeroRule.ADD_TO_FIELDS:
        fields = (fields + np.uint8(1)) % np.uint8(1 << bits)
    return fields.T
