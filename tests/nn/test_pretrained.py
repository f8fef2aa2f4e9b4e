import copy
import os
import subprocess
import sys

import pytest
import torch

from tests.support import ROOT
from tests.support.models import MODELS, tiny_bitnet, tiny_model
from tmac_py import Linear, TmacError, from_pretrained

TOKENS = torch.randint(3, 400, (2, 100), generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def divergence(exact, other):
    expected, found = (model(TOKENS).logits.float().log_softmax(-1) for model in (exact, other))
    return float((expected.exp() * (expected - found)).sum(-1).mean())


@pytest.mark.parametrize("name", [name for name in MODELS if "1bitLLM" not in name])
def test_logits_agree_with_the_dequantized_model(name, tmp_path):
    exact = (tiny_bitnet if "BitNet" in name else tiny_model)(tmp_path / "model", **MODELS[name])
    model = from_pretrained(tmp_path / "model")
    count = 8 if name == "phi-3" else 14 + MODELS[name].get("head", 0)
    assert sum(isinstance(module, Linear) for module in model.modules()) == count
    assert type(model) is type(exact) and 0 < divergence(exact, model) <= 0.01


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_activations(tmp_path, dtype):
    exact, model = tiny_model(tmp_path / "model"), from_pretrained(tmp_path / "model", dtype=dtype)
    assert model.dtype == model(TOKENS).logits.dtype == dtype and divergence(exact, model) <= 0.01


def test_generate_deepcopy_state_dict_and_compile(tmp_path):
    exact, _ = tiny_model(tmp_path / "a"), tiny_model(tmp_path / "b", seed=1)
    model, other = (from_pretrained(tmp_path / name, table_bits=16) for name in "ab")
    prompt = {"input_ids": TOKENS[:, :9], "max_new_tokens": 12, "do_sample": False}
    expected = exact.generate(**prompt)
    assert not torch.equal(other.generate(**prompt), expected)
    other.load_state_dict(model.state_dict())
    assert all(torch.equal(x.generate(**prompt), expected) for x in (model, other, copy.deepcopy(model)))
    assert divergence(exact, torch.compile(model, fullgraph=True, backend="aot_eager")) < 1e-5
    with pytest.raises(TmacError, match="random weights"):
        model.save_pretrained(tmp_path / "c")


def test_a_float_model_needs_bits(trained):
    with pytest.raises(TmacError, match="bits=4"):
        from_pretrained(trained)
    model = from_pretrained(trained, bits=3, group_size=32)
    assert "3 bits, group 32" in str(model) and model.lm_head.weight is model.model.embed_tokens.weight


def test_what_cannot_be_loaded_is_named(tmp_path, tiny_checkpoint):
    tiny_bitnet(tmp_path / "old", "1bitLLM")
    with pytest.raises(TmacError, match="no class for 1bitLLM"):
        from_pretrained(tmp_path / "old")
    with pytest.raises(TmacError, match="never requantizes"):
        from_pretrained(tiny_checkpoint, bits=4)
    tiny_model(tmp_path / "odd")
    config = tmp_path / "odd/config.json"
    config.write_text(config.read_text().replace('"num_key_value_heads": 2', '"num_key_value_heads": 4'))
    with pytest.raises(TmacError, match=r"k_proj has shape \(64, 128\), and config.json implies \(128, 128\)"):
        from_pretrained(tmp_path / "odd")


def test_a_revision_and_a_kind_of_attention(trained, monkeypatch):
    asked = []
    monkeypatch.setattr("tmac_py.model.argument.download", lambda hub_id: asked.append(hub_id.revision) or trained)
    model = from_pretrained("owner/name", bits=4, revision="v2", attn_implementation="eager")
    assert asked == ["v2"] and len(model(TOKENS, output_attentions=True).attentions) == 3
    with pytest.raises(TmacError, match="with a hub id"):
        from_pretrained(trained, bits=4, revision="v2")
    with pytest.raises(TmacError, match="attn_implementation"):
        from_pretrained(trained, bits=4, attn_implementation="fastest")


def test_a_real_model_answers(hub_model):
    from transformers import AutoTokenizer

    model = from_pretrained(hub_model, bits=4)
    tokenizer, turn = AutoTokenizer.from_pretrained(model.name_or_path), "What is the capital of France?"
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": turn}], add_generation_prompt=True, return_tensors="pt"
    )
    assert "Paris" in tokenizer.decode(model.generate(**prompt, max_new_tokens=10)[0])


def test_rounding_a_float_model_leaves_torchs_threads_alone(trained):
    """numba shares OpenMP with torch, and starts once a process."""
    program = "import sys, torch, tmac_py; torch.set_num_threads(1); tmac_py.from_pretrained(sys.argv[1], bits=4)"
    command = [sys.executable, "-c", f"{program}; print(torch.get_num_threads())", trained]
    assert subprocess.check_output(command, cwd=ROOT, env=os.environ | {"NUMBA_NUM_THREADS": "3"}) == b"1\n"
