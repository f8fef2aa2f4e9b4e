"""The bytes of ggml's block types. Each function takes unsigned levels as [block, column], then scales and minimums."""

import numpy as np

from tmac_py.values.weights import Array


def _join(*parts: Array) -> Array:
    """Floats become float16."""
    as_bytes = [
        part.astype("<f2").view(np.uint8) if part.dtype.kind == "f" else part.astype(np.uint8) for part in parts
    ]
    return np.hstack([part.reshape(len(part), -1) for part in as_bytes])


def _fields(values: Array, bits: int, run: int) -> Array:
    """Runs of `run` values fill `run` bytes, each run the next field of `bits` bits."""
    runs = values.reshape(len(values), -1, 8 // bits, run).astype(np.uint8) & (1 << bits) - 1
    packed: Array = np.bitwise_or.reduce(runs << np.arange(0, 8, bits, dtype=np.uint8)[:, None], axis=2)
    return packed.reshape(len(values), -1)


def q1_0(levels: Array, d: Array) -> Array:
    return _join(d / 2, _fields(levels, 1, 1))


def q2_0(levels: Array, d: Array) -> Array:
    return _join(d, _fields(levels, 2, 1))


def tq1_0(levels: Array, d: Array) -> Array:
    def base_3(part: Array, run: int) -> Array:
        digits = part.reshape(len(part), -1, run).astype(np.uint16)
        number = (digits * np.array([81, 27, 9, 3, 1], np.uint16)[: digits.shape[1], None]).sum(axis=1)
        return np.asarray((number * 256 + 242) // 243)

    return _join(base_3(levels[:, :160], 32), base_3(levels[:, 160:240], 16), base_3(levels[:, 240:], 4), d)


def tq2_0(levels: Array, d: Array) -> Array:
    return _join(_fields(levels, 2, 32), d)


def q2_k(levels: Array, d: Array, scales: Array, d_min: Array, mins: Array) -> Array:
    return _join(scales | mins << 4, _fields(levels, 2, 32), d, d_min)


def q3_k(levels: Array, d: Array, scales: Array) -> Array:
    scales = scales + 32
    return _join(
        _fields(levels >> 2, 1, 32), _fields(levels, 2, 32), _fields(scales, 4, 8), _fields(scales >> 4, 2, 4), d
    )


def q4_0(levels: Array, d: Array) -> Array:
    return _join(d, _fields(levels, 4, 16))


def _six_bit_scales(d: Array, scales: Array, d_min: Array, mins: Array) -> Array:
    firsts = [x[:, :4] | x[:, 4:] >> 4 << 6 for x in (scales, mins)]
    return _join(d, d_min, *firsts, scales[:, 4:] & 15 | (mins[:, 4:] & 15) << 4)


def q4_k(levels: Array, *qparams: Array) -> Array:
    return _join(_six_bit_scales(*qparams), _fields(levels, 4, 32))


def iq4_xs(levels: Array, d: Array, scales: Array) -> Array:
    scales = scales + 32
    return _join(d, _fields(scales >> 4, 2, 1), _fields(scales, 4, 1), _fields(levels, 4, 16))


def q4_1(levels: Array, d: Array, minimum: Array) -> Array:
    return _join(d, -minimum, _fields(levels, 4, 16))


def q5_0(levels: Array, d: Array) -> Array:
    return _join(d, _fields(levels >> 4, 1, 1), _fields(levels, 4, 16))


def q5_k(levels: Array, *qparams: Array) -> Array:
    return _join(_six_bit_scales(*qparams), _fields(levels >> 4, 1, 32), _fields(levels, 4, 32))


def q6_k(levels: Array, d: Array, scales: Array) -> Array:
    return _join(_fields(levels, 4, 64), _fields(levels >> 4, 2, 32), scales, d)


def q8_0(levels: Array, d: Array) -> Array:
    return _join(d, levels ^ 128)
