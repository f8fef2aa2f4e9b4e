"""Random tensors of ggml's block types, and the `gguf` package's reading of them."""

import gguf
import numpy as np

from tests.support.programs import multiply_on
from tmac_py.compiler.programs import kernels_program
from tmac_py.formats.ggml_types import BLOCKS, SCALES_AT, TYPE_IDS
from tmac_py.values.block_types import GGML_TYPES, GRID_TYPES

SOURCES = GGML_TYPES | GRID_TYPES
ROWS, COLS = 77, 768  # the last tile and the last strip of columns are not full
NOT_CODES = {
    "Q2_K": np.r_[:16, 80:84],
    "Q4_K": slice(16),
    "Q5_1": slice(4),
    "Q6_K": slice(192, None),
    "Q8_0": slice(2),
    "IQ4_XS": slice(8),
    "MXFP4": slice(1),
}


def random_blocks(name):
    rng, (cols, size) = np.random.default_rng(0), BLOCKS[TYPE_IDS[name]]
    blocks = rng.integers(0, 256, (ROWS * COLS // cols, size), np.uint8)
    for at in SCALES_AT.get(name, ()):
        blocks[:, at : at + 2] = rng.normal(0, 0.01, (len(blocks), 1)).astype("<f2").view(np.uint8)
    if name == "IQ1_M":  # the top nibble of its d
        blocks[:, 55] = blocks[:, 55] & 0x8F | 0x20
    if name == "MXFP4":
        blocks[:, 0] = rng.integers(118, 123, len(blocks))
    return blocks


def with_codes(name, blocks, row_bytes):
    """A copy, by rows. In each of the first, every byte of codes is the given one."""
    rows, codes = blocks.reshape(ROWS, -1).copy(), np.ones(SOURCES[name].block_bytes, bool)
    codes[NOT_CODES[name]] = False
    for row, byte in zip(rows, row_bytes, strict=False):
        row[np.resize(codes, len(row))] = byte
    return rows


def _bits(blocks):
    return np.unpackbits(blocks[:, 2:], axis=1, bitorder="little")


OWN_DEQUANTIZERS = {
    "Q1_0": lambda d, blocks: d * (2.0 * _bits(blocks) - 1),
    "Q2_0": lambda d, blocks: d * (_bits(blocks)[:, ::2] + 2.0 * _bits(blocks)[:, 1::2] - 1),
}
"""For the types that the package does not read. Each takes every block's leading float16, and the blocks' bytes."""


def weights_of(name, blocks):
    if name not in OWN_DEQUANTIZERS:
        return gguf.dequantize(blocks.reshape(ROWS, -1), gguf.GGMLQuantizationType[name])
    return OWN_DEQUANTIZERS[name](blocks[:, :2].copy().view("<f2").astype("f4"), blocks).reshape(ROWS, COLS)


def multiply(device, kernels, name, blocks, x, **options):
    tensor = (SOURCES[name].number, ROWS, COLS, 0, 0, 0, 0, 0, 0)
    return multiply_on(device, kernels_program(kernels), tensor, blocks, x, **options)
