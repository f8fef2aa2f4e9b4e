"""Values packed into words. Along the packed axis GPTQ's words form one bit stream, lowest bit first."""

import numpy as np
from numpy.typing import NDArray

from tmac_py.values.weights import Array

_THREE_BIT_ONES = [0x24924924, 0x92492492, 0x49249249]  # GPTQModel's are misplaced, and must be undone as they are


def unpack_rows(words: Array, bits: int) -> NDArray[np.uint8]:
    """Each row of words to a row of values. Every `bits` bytes hold eight values."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    if octets.shape[1] % bits:  # only small words can end within a run of eight
        return unpack_rows(np.pad(octets, ((0, 0), (0, -octets.shape[1] % bits))), bits)[
            :, : 8 * octets.shape[1] // bits
        ]
    octets = octets.reshape(len(words), -1, bits)
    values = np.empty(octets.shape[:2], "<u8")
    for start in range(0, len(words), 32):  # a few rows at a time stay in cache
        part = octets[start : start + 32]
        feedback = part[..., 0].astype("<u8")
        for byte in range(1, bits):
            feedback |= part[..., byte].astype("<u8") << 8 * byte
        # Halve the runs of values until each has a byte of its own.
        for count, run_starts in ((4, 1), (2, 0x0000000100000001), (1, 0x0001000100010001)):
            lower = ((1 << count * bits) - 1) * run_starts
            feedback = feedback & lower | (feedback >> count * bits & lower) << 8 * count
        values[start : start + 32] = feedback
    return values.view(np.uint8)


def pack_rows(values: NDArray[np.uint8], bits: int) -> NDArray[np.int32]:
    """Each row of values to a row of 32-bit words, which it must fill."""
    runs = np.ascontiguousarray(values).reshape(len(values), -1, 8)
    stream = np.zeros(runs.shape[:2], "<u8")
    for index in range(8):
        stream |= runs[..., index].astype("<u8") << index * bits
    octets = stream.view(np.uint8).reshape(*stream.shape, 8)[..., :bits]
    return np.ascontiguousarray(octets).reshape(len(values), -1).view("<i4")


def unpack_whole_values(words: Array, bits: int) -> NDArray[np.uint8]:
    """As `unpack_rows`, for 32-bit words that leave their top bits unused rather than split a value."""
    if 32 % bits == 0:
        return unpack_rows(words, bits)
    values, unsigned = np.empty((*words.shape, 32 // bits), np.uint8), np.ascontiguousarray(words).view("<u4")
    for index in range(32 // bits):
        values[..., index] = unsigned >> index * bits & (1 << bits) - 1
    return values.reshape(len(words), -1)


def add_ones(words: Array, bits: int) -> Array:
    """Undoes GPTQModel's subtraction from whole words, with whatever it borrowed between their values."""
    unsigned = np.dtype(f"<u{words.itemsize}")
    ones = _THREE_BIT_ONES if bits == 3 else [(256**words.itemsize - 1) // (2**bits - 1)]
    total: Array = words.view(unsigned) + np.resize(np.array(ones, unsigned), words.shape[1])
    return total
