"""The operations on floats that tmac takes over, against ggml's own. Nothing else differs between the two runs."""

import pytest

from tests.support import require
from tests.support.families import gptq_model
from tests.support.logits import mean_kl
from tests.support.packing import pack
from tests.support.stock import as_float16, quantized, short_predictions
from tmac_py.devices.select import open_device

pytestmark = pytest.mark.slow

LARGE_STATE = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
CASES = {
    "gemma4_text": ({"vocab_size": 403, "vocab_size_per_layer_input": 403}, "the activation kernels ran"),
    "qwen3_5_text": (LARGE_STATE, "the delta net's kernel ran"),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    sizes, evidence = CASES[request.param]
    gptq_model(folder := tmp_path_factory.mktemp("floats") / "model", request.param, **sizes)
    packed = pack(folder, no_check=True, output_type="f16", embedding_type="f16")[0]
    return quantized(as_float16(packed), "F32", "--pure", "--token-embedding-type", "q4_0"), evidence


@pytest.mark.parametrize(("device", "batch"), [("host", 1), ("host", 7), ("host", 64), ("qemu:cortex-a76", 23)])
def test_they_agree_with_ggml(case, device, batch, tmp_path):
    require("qemu-aarch64")
    (path, evidence), found = case, {}
    for owner in ("ggml", "tmac"):
        (kcfg := tmp_path / "kcfg.ini").write_text(f"[tmac]\nkernels.q4_0 = ggml\nkernels.f32 = {owner}\n")
        options = {"environment": {"TMAC_KCFG_FILE": str(kcfg)}, "flags": ["-ub", batch, "-t", 2]}
        found[owner], log = short_predictions(path, open_device(device), **options)
        assert (evidence in log) == (owner == "tmac")
    assert abs(mean_kl(found["ggml"], found["tmac"])) < 1e-4 < 0.01 < mean_kl(found["ggml"], found["ggml"][:, ::-1])
