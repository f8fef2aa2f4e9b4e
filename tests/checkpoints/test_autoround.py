"""Each layout that AutoRound writes, as packing reads it and as the witness does, and the keys of its configs."""

import numpy as np
import pytest

from tests.support.weights import gptq_tensors, pack_rows, pack_whole_values, random_weight, save_checkpoint
from tmac_py import TmacError, load_checkpoint
from tmac_py.witness.dequantize import stored_matrix

NAME = "model.layers.0.mlp.up_proj"
AUTOROUND = {"quant_method": "auto-round", "data_type": "int", "iters": 200, "autoround_version": "0.16.1"}
COMPRESSED = {"quant_method": "compressed-tensors", "format": "pack-quantized", "kv_cache_scheme": None}


def named(**parts):
    return {f"{NAME}.{part}": np.ascontiguousarray(values) for part, values in parts.items()}


def gptq(weight, v1=False):
    return {name: x for name, x in gptq_tensors(NAME, weight, v1).items() if "g_idx" not in name}


def awq(weight):
    order = (np.arange(0, len(weight.codes), 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    qweight, qzeros = (pack_rows(x[order].T, 4) for x in (weight.codes, weight.zero_points))
    return named(qweight=qweight, qzeros=qzeros, scales=weight.scales.T)


def compressed(weight, pack=pack_rows):
    packed, zeros = pack(weight.codes, weight.bits), pack(weight.zero_points.T, weight.bits).T
    return named(
        weight_packed=packed, weight_zero_point=zeros, weight_scale=weight.scales, weight_shape=np.array(weight.shape)
    )


def mlx(weight):
    biases = -weight.scales.astype("f4") * weight.zero_points.astype("f4")
    return named(weight=pack_rows(weight.codes, weight.bits).view("u4"), scales=weight.scales, biases=biases)


ALL_BITS = (2, 3, 4, 8)
LAYOUTS = {
    "auto_round": (gptq, AUTOROUND | {"packing_format": "auto_round"}, ALL_BITS),
    "gptqmodel": (gptq, AUTOROUND | {"packing_format": "auto_round:gptqmodel"}, [4]),
    "auto_gptq": (lambda x: gptq(x, True), AUTOROUND | {"packing_format": "auto_round:auto_gptq"}, ALL_BITS),
    "early": (gptq, {"quant_method": "intel/auto-round", "backend": "auto_round:exllamav2"}, [4]),
    "early gptq": (lambda x: gptq(x, True), {"quant_method": "intel/auto-round", "backend": "gptq:exllamav2"}, [4]),
    "auto_awq": (awq, AUTOROUND | {"packing_format": "auto_round:auto_awq"}, [4]),
    "awq": (awq, {"quant_method": "awq", "version": "GEMM", "zero_point": True}, [4]),
    "compressed": (compressed, COMPRESSED, ALL_BITS),
    "compressed, ten to a word": (lambda x: compressed(x, pack_whole_values), COMPRESSED, [3]),
    "mlx": (mlx, {NAME: {"group_size": 32}, "lm_head": False}, ALL_BITS),
}


@pytest.mark.parametrize(("layout", "bits"), [(name, bits) for name, x in LAYOUTS.items() for bits in x[2]])
def test_both_readings_give_the_weight(layout, bits, tmp_path):
    (tensors, settings, _), weight = LAYOUTS[layout], random_weight(np.random.default_rng(0), 64, 128, bits, 32)
    config = {"quantization_config": settings | {"bits": bits, "group_size": 32}}
    checkpoint = load_checkpoint(save_checkpoint(tmp_path, tensors(weight), config))
    assert np.array_equal(checkpoint[NAME].codes, weight.codes) and checkpoint.info(NAME).group_size == 32
    for found in (checkpoint[NAME].dequantize(), stored_matrix(checkpoint, NAME, 64, 128)):
        np.testing.assert_allclose(found, weight.dequantize(), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rotation": "hadamard"}, "sets rotation to hadamard"),
        ({"meta": {"rotation": "random"}}, "sets rotation to random"),
        ({"adapter": {"name": "lora"}}, "sets adapter"),
        ({"act_bits": 8}, "sets act_bits to 8"),
        ({"data_type": "mx_fp"}, "sets data_type"),
        ({"static_kv_dtype": "fp8"}, "sets static_kv_dtype"),
        ({"extra_config": {NAME: {"act_bits": 4}}}, "sets act_bits to 4"),
        ({"dynamic": {"+:.*": {"never_seen": 1}}}, "sets never_seen"),
        ({"config_groups": {"a": {"input_activations": {"num_bits": 8}}}}, "sets input_activations"),
        ({"config_groups": {"a": {"weights": {"type": "float"}}}}, "sets type to float"),
        (AUTOROUND | {"packing_format": "auto_round:fp8"}, "quant_method is auto_round:fp8"),
        ({"quant_method": "awq", "version": "gemv"}, "AWQ's gemv layout"),
        ({"rotation": None, "never_seen": False, "act_bits": 16, "meta": {"anything": 1}, "damp_percent": 0.1}, None),
    ],
)
def test_a_setting_is_harmless_or_refused_by_name(settings, words, tmp_path):
    tensors = gptq(random_weight(np.random.default_rng(0), 32, 64, 4, 32))
    save_checkpoint(tmp_path, tensors, {"quantization_config": {"checkpoint_format": "gptq_v2"} | settings})
    if words is None:
        assert list(load_checkpoint(tmp_path)) == [NAME]
        return
    with pytest.raises(TmacError, match=words):
        load_checkpoint(tmp_path)


def test_a_files_header_is_parsed_once_however_many_tensors_are_read(tmp_path, monkeypatch):
    from tmac_py.checkpoints import tensor_store

    opened, real = [], tensor_store.safe_open
    monkeypatch.setattr(
        tensor_store, "safe_open", lambda *given, **options: opened.append(1) or real(*given, **options)
    )
    tensors = {f"t{index}": np.arange(12, dtype="f2").reshape(4, 3) + index for index in range(50)}
    found = tensor_store.TensorStore([save_checkpoint(tmp_path, tensors, {}) / "model.safetensors"])
    assert all(np.array_equal(found.read(name, slice(1, 9)), x[1:]) for name, x in tensors.items()) and len(opened) == 1
