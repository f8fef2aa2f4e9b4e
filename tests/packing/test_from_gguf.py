"""Packing other GGUFs: floats, bitnet.cpp's I2_S and Prism's PQ2_0. The forks' bytes are written weight by weight."""

import json

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFValue, GGUFValueType, dequantize

from tests.support import tmac, tmac_error
from tests.support.logits import mean_kl
from tests.support.models import tiny_bitnet, tiny_model
from tests.support.packing import pack
from tests.support.stock import as_float16, quantized, short_predictions, split
from tmac_py import TmacError, reference
from tmac_py.formats.container import PendingTensor, write_container
from tmac_py.formats.model_file import open_gguf
from tmac_py.intn import tensor


@pytest.fixture(scope="module")
def ternary(tmp_path_factory):
    tiny_bitnet(folder := tmp_path_factory.mktemp("bitnet") / "model", "Microsoft")
    return pack(folder, no_check=True, embedding_type="f16")[0]


@pytest.fixture(scope="module")
def float16(tmp_path_factory):
    tiny_model(folder := tmp_path_factory.mktemp("float") / "model", bits=4, layers={"_proj": (8, 32)})
    return as_float16(pack(folder, no_check=True, embedding_type="f16", output_type="f16")[0])


def weights(model):
    def of(info):
        if info.name in model.layouts:
            return tensor.dequantize(model.read(info), model.layouts[info.name])
        return dequantize(model.read(info), GGMLQuantizationType(info.type_id)).reshape(info.shape)

    return {
        info.name: of(info) for info in model.container.tensors if info.name.startswith("blk.") and len(info.shape) > 1
    }


def rewrite(model, path, encode, type_id, metadata, also=()):
    def pending(info):
        if info.name not in matrices:
            return model.unchanged(info)
        data = np.frombuffer(encode(matrices[info.name]), np.uint8)
        return PendingTensor(info.name, info.shape, type_id, len(data), lambda: [data])

    matrices = weights(model) | dict(also)
    kept = {key: value for key, value in metadata.items() if not key.startswith("tmac.")}
    write_container(path, kept, list(map(pending, model.container.tensors)), "")
    return path


def as_i2_s(matrix):
    scale, data = np.abs(matrix).max(), bytearray(matrix.size // 4)
    for index, code in enumerate(np.sign(matrix).astype(int).ravel().tolist()):
        data[index // 128 * 32 + index % 32] |= code + 1 << 6 - 2 * (index % 128 // 32)
    return bytes(data) + np.float32(scale).tobytes() + bytes(28)


def test_i2_s(ternary, tmp_path):
    metadata = {key.replace("bitnet.", "bitnet-b1.58."): x for key, x in ternary.container.metadata.items()}
    del metadata["bitnet-b1.58.hidden_activation"]
    metadata["general.architecture"] = GGUFValue("bitnet-b1.58", GGUFValueType.STRING)
    metadata["general.file_type"] = GGUFValue(40, GGUFValueType.UINT32)
    path = rewrite(ternary, tmp_path / "theirs.gguf", as_i2_s, 36, metadata)
    model, _ = pack(path)
    np.testing.assert_equal(weights(model), weights(ternary))
    assert abs(mean_kl(short_predictions(ternary.path)[0], short_predictions(model.path)[0])) < 0.005
    assert json.loads(tmac("run", path, "-p", "a", "-n", 2, "--json").stdout)["int_n_tensors"] == 14
    assert "bitnet.cpp's I2_S, which tmac's commands convert" in tmac("inspect", path).stdout
    assert "theirs.gguf" in tmac_error("pack", path, "-o", path) and path.stat().st_size
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(TmacError, match="is truncated"):
        pack(path)


def as_pq2_0(matrix):
    data = b""
    for block in matrix.reshape(-1, 128):
        d = np.abs(block).mean().astype("<f2")
        codes = (np.rint(block / d).clip(-1, 2) + 1).astype(int).tolist()
        data += d.tobytes() + sum(code << 2 * index for index, code in enumerate(codes)).to_bytes(32, "little")
    return data


@pytest.mark.parametrize("type_id", [142, 42])
def test_pq2_0(float16, tmp_path, type_id):
    source, embedding = open_gguf(float16), np.random.default_rng(0).standard_normal((400, 128), np.float32)
    also = {"token_embd.weight": embedding}
    model, _ = pack(rewrite(source, tmp_path / "theirs.gguf", as_pq2_0, type_id, source.container.metadata, also))

    def rounded(matrix):
        blocks = matrix.reshape(-1, 128)
        d = np.array([[np.abs(block).mean()] for block in blocks]).astype("f2")
        return (np.rint(blocks / d).clip(-1, 2) * d).reshape(matrix.shape)

    np.testing.assert_equal(weights(model), {name: rounded(matrix) for name, matrix in weights(source).items()})
    info = next(info for info in model.container.tensors if info.name == "token_embd.weight")
    blocks = model.read(info).reshape(-1, 18)
    codes = (blocks[:, 2:, None] >> np.array([0, 2, 4, 6]) & 3).reshape(-1, 64)
    assert model.type_name(info) == "Q2_0"
    np.testing.assert_array_equal(
        (blocks[:, :2].copy().view("<f2") * (codes - 1)).reshape(400, 128), rounded(embedding)
    )
    assert "14 of 14 INT_N tensors" in short_predictions(model.path)[1]


def test_a_split_bfloat16_file_is_rounded(float16, tmp_path):
    model, _ = pack(split(quantized(float16, "BF16"), tmp_path / "parts", 8)[0], bits=4)
    expected = weights(open_gguf(float16))
    assert all(1e-3 < reference.nmse(found, expected[name]) < 0.02 for name, found in weights(model).items())
    assert {model.type_name(x) for x in model.container.tensors if len(x.shape) > 1} == {"INT_N", "Q8_0"}
    assert abs(mean_kl(short_predictions(float16)[0], short_predictions(model.path)[0])) < 0.5


@pytest.mark.parametrize("floats", ["F16", "BF16"])
def test_weights_that_were_q4_0_stay_as_they_are(float16, tmp_path, floats):
    (copy := tmp_path / "model.gguf").write_bytes(float16.read_bytes())
    q4_0 = quantized(copy, "Q4_0")
    model, _ = pack(quantized(q4_0, floats, "--allow-requantize"), bits=4)
    assert {layout.spec.group_size for layout in model.layouts.values()} == {32}
    expected = weights(open_gguf(q4_0))
    assert max(reference.nmse(x, expected[name]) for name, x in weights(model).items()) < (
        1e-7 if floats == "F16" else 3e-6
    )
