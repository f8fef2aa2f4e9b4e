"""bitsandbytes' 4-bit checkpoints, written here a weight at a time, unlike either reader."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support.packing import pack
from tests.support.weights import normal_quantiles, save_checkpoint
from tmac_py import TmacError, load_checkpoint
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.tensor_checks import check_sound
from tmac_py.witness.dequantize import stored_matrix

SETTINGS = {"quant_method": "bitsandbytes", "load_in_4bit": True, "load_in_8bit": False, "llm_int8_threshold": 6.0}
FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3], np.float32) / 12
TABLES = {"nf4": normal_quantiles(), "fp4": np.concatenate([FP4, -FP4])}


def quantized(name, matrix, kind="nf4", nested=False, storage=np.uint8, **changes):
    """The layer's tensors, and the matrix that they stand for."""
    blocks, table = matrix.astype(np.float32).reshape(-1, 64), TABLES[kind]
    sizes, state = np.abs(blocks).max(axis=1), {"quant_type": kind, "blocksize": 64, "shape": matrix.shape}
    codes = np.abs((blocks / sizes[:, None])[..., None] - table).argmin(axis=-1)
    parts = {"absmax": sizes, "quant_map": table}
    if nested:
        offset, outer = sizes.mean(), np.linspace(-1, 1, 256, dtype=np.float32) ** 3
        peaks = np.array([np.abs(own - offset).max() for own in np.split(sizes, range(256, len(sizes), 256))])
        indices = [np.abs(outer * peaks[i // 256] + offset - size).argmin() for i, size in enumerate(sizes)]
        sizes = np.array([outer[index] * peaks[i // 256] + offset for i, index in enumerate(indices)])
        parts |= {"absmax": np.uint8(indices), "nested_absmax": peaks, "nested_quant_map": outer}
        state |= {"nested_blocksize": 256, "nested_offset": float(offset)}
    parts[f"quant_state.bitsandbytes__{kind}"] = np.frombuffer(json.dumps(state | changes).encode(), np.uint8)
    pairs = np.uint8(codes.reshape(-1, 2) @ [16, 1]).view(storage)[:, None]
    tensors = {f"{name}.weight": pairs} | {f"{name}.weight.{part}": values for part, values in parts.items()}
    return tensors, (table[codes] * sizes[:, None]).reshape(matrix.shape)


def one_layer(folder, settings=SETTINGS, cols=128, **options):
    tensors, matrix = quantized("a", np.random.default_rng(0).standard_normal((200, cols)), **options)
    return save_checkpoint(folder, tensors, {"quantization_config": settings}), matrix


@pytest.mark.parametrize(
    "options", [{}, {"kind": "fp4"}, {"nested": True}, {"cols": 96, "nested": True}, {"storage": ml_dtypes.bfloat16}]
)
def test_both_readers(tmp_path, options):
    folder, matrix = one_layer(tmp_path, **options)
    check_sound(checkpoint := Checkpoint(folder))
    np.testing.assert_allclose(checkpoint["a"].dequantize(), matrix, rtol=1e-6)
    np.testing.assert_allclose(stored_matrix(checkpoint, "a", *matrix.shape), matrix, rtol=1e-6)
    assert checkpoint.info("a").group_size == checkpoint["a"].group_size == (32 if "cols" in options else 64)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": SETTINGS | {"load_in_8bit": True}}, "8-bit format"),
        ({"blocksize": 128}, "do not fit its quant_state"),
        ({"blocksize": "64"}, "quant_state of a is damaged"),
        ({"shape": [2, 100, 128]}, "is no matrix"),
    ],
)
def test_refusals(tmp_path, options, cause):
    with pytest.raises(TmacError, match=cause):
        load_checkpoint(one_layer(tmp_path, **options)[0])["a"]


def test_a_model_packs(trained, tmp_path):
    folder, tensors = shutil.copytree(trained, tmp_path / "nf4"), load_file(trained / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tensors |= quantized(name.removesuffix(".weight"), tensors[name], nested=True)[0]
    config = json.loads((trained / "config.json").read_text()) | {"quantization_config": SETTINGS}
    model, _ = pack(save_checkpoint(folder, tensors, config))  # which the witness checks
    assert len(model.layouts) == 21 and all(x.spec.levels for x in model.layouts.values())
