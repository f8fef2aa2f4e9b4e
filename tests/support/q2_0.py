"""ggml's Q2_0, written from its definition: d * (c - 1), in blocks of a float16 and 64 codes."""

import numpy as np
from gguf import GGMLQuantizationType, GGUFValue, GGUFValueType, dequantize

from tmac_py.formats.container import PendingTensor, write_container
from tmac_py.formats.model_file import open_model
from tmac_py.intn.tensor import unpack_weight

TYPE_ID, FILE_TYPE = 42, 41


def encode(codes, d):
    """`codes` is (M, K), and `d` is (M, K / 64)."""
    quads = (codes.reshape(*d.shape, 16, 4) << np.array([0, 2, 4, 6])).sum(axis=-1).astype(np.uint8)
    return np.concatenate([d.astype("<f2")[..., None].view(np.uint8), quads], axis=-1).ravel()


def decode(codes, d):
    return np.repeat(d.astype("f2").astype("f4"), 64, axis=1) * (codes.astype("f4") - 1)


def _rounded(values):
    """Ternary, with the mean magnitude as the scale."""
    blocks = values.reshape(len(values), -1, 64)
    d = np.abs(blocks).mean(axis=-1) * 1.4 + 1e-4
    return (np.rint(blocks / d[..., None]).clip(-1, 1) + 1).astype(np.uint8).reshape(values.shape), d


def write_model(int_n_path, output, also=(), without=(), factor=1):
    """A symmetric 2-bit model in groups of 64, whose weights Q2_0 holds exactly. The float16 tensors in `also` are
    multiplied by `factor` and rounded to it too."""
    model = open_model(int_n_path)

    def stock(info):
        if info.name in model.layouts:
            weight = unpack_weight(model.read(info), model.layouts[info.name])
            assert (weight.zero_points == 2).all()
            data = encode(3 - weight.codes, -weight.scales)
        elif info.name in also:
            values = dequantize(model.read(info), GGMLQuantizationType.F16).reshape(info.shape)
            data = encode(*_rounded(factor * values))
        else:
            return model.unchanged(info)
        return PendingTensor(info.name, info.shape, TYPE_ID, data.nbytes, lambda: [data])

    metadata = {key: value for key, value in model.container.metadata.items() if not key.startswith("tmac.")}
    metadata["general.file_type"] = GGUFValue(FILE_TYPE, GGUFValueType.UINT32)
    write_container(output, metadata, [stock(x) for x in model.container.tensors if x.name not in without], "Writing")
    return output
