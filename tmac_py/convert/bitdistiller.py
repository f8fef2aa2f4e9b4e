"""The rounding that BitDistiller trains its float weights for. Any other grid would undo that training."""

import numpy as np

from tmac_py.values.weights import Array, QuantizedWeight


def round_as_bitdistiller(matrix: Array, bits: int, group_size: int) -> QuantizedWeight:
    groups, top = np.asarray(matrix, np.float32).reshape(len(matrix), -1, group_size), 2**bits - 1
    with np.errstate(all="ignore"):  # QuantizedWeight names scales that are not finite
        scales = np.maximum(np.ptp(groups, axis=-1), np.float32(1e-5)) / np.float32(top)
        zero_points = np.clip(-np.rint(groups.min(axis=-1) / scales), 0, top)
        codes = np.clip(np.rint(groups / scales[..., None]) + zero_points[..., None], 0, top).astype(np.uint8)
    return QuantizedWeight(codes.reshape(matrix.shape), scales, zero_points, bits)
