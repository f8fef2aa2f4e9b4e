"""Attention and the in-place products inside llama.cpp, one token at a time, against ggml's own.

Only the embedding of these models has few bits. That is enough for tmac to take the rest over, and no table rounds.
"""

import functools

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType

from tests.support import require
from tests.support.families import gptq_model
from tests.support.logits import mean_kl
from tests.support.packing import pack
from tests.support.stock import as_float16, quantized, short_predictions
from tmac_py.devices.select import open_device
from tmac_py.formats.container import write_container
from tmac_py.formats.model_file import open_gguf

pytestmark = pytest.mark.slow

DEVICES = ["host", "qemu:cortex-a76"]
ATTENTION, IN_PLACE = "the attention kernels ran", "the in-place kernels ran"


def as_architecture(path, name, settings):
    """The same weights, less the norms of queries and keys, in an architecture that tmac does not pack."""
    model = open_gguf(path)
    old = model.container.metadata["general.architecture"].value
    metadata = {key.replace(f"{old}.", f"{name}."): value for key, value in model.container.metadata.items()}
    metadata["general.architecture"] = GGUFValue(name, GGUFValueType.STRING)
    metadata |= {f"{name}.{key}": GGUFValue(value, GGUFValueType.FLOAT32) for key, value in settings.items()}
    kept = [model.unchanged(x) for x in model.container.tensors if x.role not in ("attn_q_norm", "attn_k_norm")]
    write_container(output := path.with_name(f"{name}.gguf"), metadata, kept, "")
    return output


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    @functools.cache
    def float16(family):
        if family == "gemma2":
            return as_architecture(float16("gemma3_text"), family, {"attn_logit_softcapping": 1.5})
        if family == "refact":
            return as_architecture(float16("llama"), family, {})
        sizes = {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 403, "head_dim": 64}
        sizes["num_key_value_heads"] = 1 if family == "llama" else 2
        gptq_model(folder := tmp_path_factory.mktemp("decoding") / "model", family, **sizes)
        return as_float16(pack(folder, no_check=True, output_type="f16", embedding_type="f16")[0])

    return functools.cache(
        lambda family, kind: quantized(float16(family), kind, "--pure", "--token-embedding-type", "q4_0")
    )


def decoded(path, tmp_path, kcfg="", device="host", flags=()):
    require("qemu-aarch64")
    (tmp_path / "kcfg.ini").write_text(f"[tmac]\nkernels.q4_0 = ggml\n{kcfg}\n")
    environment = {"TMAC_KCFG_FILE": str(tmp_path / "kcfg.ini")}
    return short_predictions(path, open_device(device), environment=environment, flags=["-ub", 1, *flags])


def assert_near(expected, found, bound):
    assert mean_kl(expected, np.roll(expected, 1, axis=1)) > 100 * bound  # sharp enough for agreement to mean something
    assert abs(mean_kl(expected, found)) <= bound


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "flags"),
    [("llama", ["-ub", 5]), ("llama", ["-ctk", "q8_0", "-ctv", "q8_0"]), ("gemma2", []), ("refact", [])],
    ids=["five tokens", "a cache of Q8_0", "a soft cap and a window", "ALiBi"],
)
def test_attention(model_of, family, flags, device, tmp_path):
    path = model_of(family, "F16")
    expected, their_log = decoded(path, tmp_path, "kernels.attention = ggml", device, flags)
    found, log = decoded(path, tmp_path, "", device, flags)
    assert ATTENTION in log and ATTENTION not in their_log
    assert_near(expected, found, 1e-3)


@pytest.mark.parametrize(
    ("family", "flags"),
    [("llama", []), ("llama", ["-ctk", "q8_0", "-ctv", "q8_0", "-ub", 24]), ("gemma2", []), ("refact", [])],
    ids=["shared heads", "a cache of Q8_0", "a soft cap and a window", "ALiBi"],
)
def test_attention_in_a_prompt(model_of, family, flags, tmp_path):
    path, flags = model_of(family, "F16"), flags or ["-ub", 64]
    found, log = decoded(path, tmp_path, flags=flags)
    assert ATTENTION in log
    assert_near(decoded(path, tmp_path, "kernels.attention = ggml", flags=flags)[0], found, 1e-3)


def test_a_cache_of_another_type_is_declined_aloud(model_of, tmp_path):
    _, log = decoded(model_of("llama", "F16"), tmp_path, flags=["-ctk", "q4_0"])
    assert "attention stays on ggml's kernels, as its cache has keys of q4_0" in log and ATTENTION not in log


@pytest.mark.parametrize("device", DEVICES)
def test_products_in_place(model_of, device, tmp_path):
    found, log = decoded(path := model_of("llama", "F16"), tmp_path, "", device)
    assert IN_PLACE in log and "except in decoding" in log
    expected, their_log = decoded(path, tmp_path, "kernels.f16 = ggml", device)
    assert IN_PLACE not in their_log and "except in decoding" not in their_log
    assert_near(expected, found, 1e-3)


@pytest.mark.parametrize(("kcfg", "flags"), [("kernels = ggml", []), ("", ["--no-repack"])])
def test_a_reference_run_uses_neither(model_of, kcfg, flags, tmp_path):
    _, log = decoded(model_of("llama", "F16"), tmp_path, kcfg, flags=flags)
    assert ATTENTION not in log and IN_PLACE not in log
