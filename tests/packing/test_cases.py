"""The checkpoints of shared/cases, each with the right result that its docstring gives."""

import json
import runpy

import pytest
import torch
from transformers import AutoTokenizer

from tests.support import shared, tmac
from tests.support.logits import mean_kl, predictions
from tests.support.packing import llama_tokens, pack
from tmac_py import TmacError
from tmac_py.devices.local import Host
from tmac_py.llama_run.prompt import render_prompt

AGREEING = """control autoround_default autogptq_extras falcon3_ternary dynamic_ntk mistral_window student_of_phi3
eos_list generation_tag tokenizer_json_only negative_pad_id phi4_mini phi4_resaved unknown_pretokenizer
tied_under_lm_head mistral_two_sets compressed_tensors multimodal_wrapper""".split()  # noqa: SIM905
REFUSED = {"gptqmodel_rotation": "sets rotation to hadamard"}


@pytest.fixture(scope="module")
def cases():
    return runpy.run_path(shared("cases/make_checkpoints.py"))


def test_none_is_left_out(cases):
    assert set(cases["CASES"]) == {*AGREEING, *REFUSED}


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_by_name(cases, name, tmp_path):
    cases["CASES"][name](tmp_path / name)
    with pytest.raises(TmacError, match=REFUSED[name]):
        pack(tmp_path / name)


@pytest.mark.parametrize("name", AGREEING)
def test_agrees_with_transformers(cases, name, tmp_path, hub_model):
    folder, text = tmp_path / name, cases["ENGLISH"]
    source = cases["CASES"][name](folder)
    model, warnings = pack(folder, embedding_type="f16", output_type="f16")
    # In short batches, as these sharp random models magnify the rounding of panels, and the packing is what is tested.
    window = 32 if name == "mistral_window" else 128
    tokens, found, _ = predictions(Host(), model.path, text, window=window, flags=["-ub", 8])
    with torch.no_grad():
        expected = source(torch.from_numpy(tokens).long()).logits.log_softmax(-1).numpy()[:, tokens.shape[1] // 2 : -1]
    assert abs(mean_kl(expected, found)) <= 0.01

    if name != "tied_under_lm_head":  # AutoTokenizer would read its SentencePiece file by Qwen's rules
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert llama_tokens(model, text) == tokenizer.encode(text, add_special_tokens=False)
    assert ("sliding window of 32" in warnings) == (model.setting("context_length") == 32) == (name == "mistral_window")
    if name == "unknown_pretokenizer":
        assert model.container.get("tokenizer.ggml.pre") == "gpt-2"
    if name == "generation_tag":
        turns = [{"role": "user", "content": "Hi"}]
        chat = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        assert render_prompt(model.container, "Hi") == chat == "User: Hi Answer:"
    if name == "eos_list":
        prompt = torch.tensor([[1, *llama_tokens(model, cases["PROMPT"])]])
        *written, last = source.generate(prompt, max_new_tokens=20, do_sample=False)[0, prompt.shape[1] :].tolist()
        answer = json.loads(tmac("run", model.path, "--raw", "-p", cases["PROMPT"], "--json").stdout)["text"]
        assert (len(written), last) == (3, cases["TOKENS"]) and answer == tokenizer.decode(written).strip()
