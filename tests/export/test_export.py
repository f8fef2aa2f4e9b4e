import json
import platform
import shutil
import subprocess
from dataclasses import replace

import gguf
import numpy as np
import pytest

from tests.support import require, tmac, tmac_error
from tests.support.logits import mean_kl, predictions
from tests.support.models import ENGLISH, tiny_bitnet, tiny_model
from tests.support.packing import pack
from tests.support.weights import trained_weight
from tmac_py import QuantizedWeight, reference
from tmac_py.devices.local import Host
from tmac_py.export.fitting import STOCK_TYPES, fit

WIDE = {"hidden_size": 256, "intermediate_size": 512}


@pytest.mark.parametrize(
    ("name", "bits", "group_size", "sym", "limit"),
    [
        ("TQ1_0", 2, 512, True, 1e-7),
        ("Q2_K", 2, 128, False, 1e-3),
        ("Q2_K", 2, 512, False, 1e-6),
        ("Q3_K", 3, 64, True, 2e-4),
        ("Q4_0", 3, 32, False, 0),
        ("Q4_K", 4, 128, False, 1e-4),
        ("Q4_1", 4, 32, False, 1e-6),
        ("Q8_0", 8, 64, True, 0),
    ],
)
def test_ggufs_own_reader_finds_the_error_that_is_reported(name, bits, group_size, sym, limit):
    rng, (stock,) = np.random.default_rng(0), [x for x in STOCK_TYPES if x.name == name]
    base = trained_weight(rng, 64, 512, bits, group_size, sym)
    codes = base.codes.clip(1, 3) if name == "TQ1_0" else base.codes
    weight = QuantizedWeight(codes, base.scales * rng.choice([-1, 1], base.scales.shape), base.zero_points, bits)
    found = fit(weight, stock)
    error = reference.nmse(gguf.dequantize(found.encode(), gguf.GGMLQuantizationType[name]), weight.dequantize())
    assert error <= limit and error == pytest.approx(found.nmse, rel=0.02, abs=1e-9)


def test_a_type_that_would_change_a_code_is_never_offered():
    weight = trained_weight(np.random.default_rng(0), 8, 256, 4, 128)
    weight = replace(weight, zero_points=weight.zero_points - 2)  # Q4_0's levels reach at most 8 from zero
    assert [stock.name for stock in STOCK_TYPES if fit(weight, stock)] == ["Q4_K", "Q4_1", "Q8_0"]


@pytest.mark.parametrize("zero_point", [0, 1, 2, 3])
def test_q2_0_holds_two_bits_about_either_middle_code(zero_point):
    rng, (stock,) = np.random.default_rng(0), [x for x in STOCK_TYPES if x.name == "Q2_0"]
    weight = QuantizedWeight(rng.integers(0, 4, (4, 128)), rng.normal(0, 1, (4, 1)).astype("f2"), [[zero_point]] * 4, 2)
    found = fit(weight, stock)
    assert bool(found) == (zero_point in (1, 2))
    if found:
        blocks = found.encode().reshape(-1, 18)
        levels = (blocks[:, 2:, None] >> np.array([0, 2, 4, 6]) & 3).reshape(-1, 64) - 1
        np.testing.assert_array_equal((blocks[:, :2].copy().view("<f2") * levels).reshape(4, 128), weight.dequantize())


def test_signs_become_q1_0():
    codes = np.random.default_rng(0).integers(0, 2, (1, 128))
    data = fit(QuantizedWeight(codes, [[0.5]], [[0.5]], 1), STOCK_TYPES[0]).encode()
    assert data.tobytes() == np.float16(0.25).tobytes() + np.packbits(codes, bitorder="little").tobytes()


@pytest.mark.parametrize(
    ("model", "flags", "types"),
    [
        ({"group_size": 128, **WIDE}, [], {"Q2_K"}),
        ({"group_size": 128, **WIDE}, ["--exact"], {"Q4_0"}),
        (
            {"bits": 4, "sym": True, "head": True, "layers": {"mlp.up": (3, 128), "v_proj": (8, 64)}, **WIDE},
            [],
            {"Q3_K", "Q4_0", "Q8_0"},
        ),
        ({"bits": 4, "desc_act": True}, [], {"F16"}),
        ({"maker": "1bitLLM"}, [], {"Q4_0"}),
    ],
)
def test_stock_llama_cpp_predicts_the_same(tmp_path, model, flags, types):
    if platform.machine() == "x86_64":  # CI has no conda-forge build for ARM, where our build's stock kernels stand in
        require("llama-perplexity")
    (tiny_bitnet if "maker" in model else tiny_model)(tmp_path / "checkpoint", **model)
    ours, theirs = pack(tmp_path / "checkpoint")[0].path, tmp_path / "stock.gguf"
    stock = shutil.which("llama-perplexity")
    report = json.loads(tmac("export", ours, "-o", theirs, *flags, "--without", "q2_0", "--json").stdout)
    assert {row["type"] for row in report["types"]} == types
    assert not stock or subprocess.run([stock, "-m", ours, "-p", ENGLISH], capture_output=True).returncode
    _, found, log = predictions(Host(), theirs, ENGLISH, program=stock)
    assert "lookup-table" not in log and abs(mean_kl(predictions(Host(), ours, ENGLISH)[1], found)) < 0.01


def test_what_stock_llama_cpp_would_misread_is_refused(tiny, tmp_path):
    tiny_bitnet(tmp_path / "checkpoint", "Microsoft")
    assert "squared ReLU" in tmac_error("export", tmp_path / "checkpoint", "-o", tmp_path / "stock.gguf")
    assert "would be overwritten" in tmac_error("export", tiny, "-o", tiny)
