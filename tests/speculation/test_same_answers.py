"""Neither a draft, another client nor the prompt cache changes a bit of an answer."""

import functools
import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType

from tests.support import require, tmac
from tests.support.families import gptq_model
from tests.support.logits import rewritten, with_chat_template, without_witness
from tests.support.models import TOKENS
from tests.support.packing import pack
from tests.support.serving import post, serving
from tests.support.stock import as_float16, quantized
from tmac_py.bench.server_load import NO_DRAFTS, requests

pytestmark = pytest.mark.slow

# Whatever the model, so that a lookup always finds something, and is often wrong.
MOSTLY_ONE_TOKEN = {"samplers": ["temperature"], "temperature": 100, "logit_bias": [[300, 2200], [301, 2000]]}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    @functools.cache
    def made(family, kind):
        sizes = {"hidden_size": 256, "intermediate_size": 256} if kind else {}
        gptq_model(folder := tmp_path_factory.mktemp("same") / "model", family, bits=3, **sizes)
        packed = pack(folder, no_check=True, output_type="f16", embedding_type="f16")[0]
        return quantized(as_float16(packed), kind, "--output-tensor-type", "f16") if kind else packed.path

    return made


def prompt(seed, length):
    """All begin alike, as under a chat template."""
    return [*range(310, 330), *np.random.default_rng(seed).integers(259, 400, length).tolist()]


def answer(port, tokens, count=60, **options):
    """The tokens with the exact probabilities before each, and the timings."""
    body = {"prompt": tokens, "n_predict": count, "seed": 1, "n_probs": 3} | MOSTLY_ONE_TOKEN
    status, _, found = post(port, "/completion", body | options)
    assert status == 200 and len(found["completion_probabilities"]) == count, found
    return found["completion_probabilities"], found["timings"]


def assert_same_answers(port, lengths, count):
    prompts = [prompt(seed, length) for seed, length in enumerate(lengths)]
    expected = [answer(port, x, count, cache_prompt=False, **NO_DRAFTS) for x in prompts]
    alone = [answer(port, x, count) for x in prompts for _ in range(2)]  # the second finds its whole prompt cached
    with ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(lambda x: answer(port, x, count), prompts))
    for (reference, plain), *others in zip(expected, alone[::2], alone[1::2], together, strict=True):
        assert "draft_n" not in plain and len({x["logprob"] for x in reference}) > count / 2
        assert [found == reference for found, _ in others] == [True] * 3
    drafted, accepted = (sum(timings.get(key, 0) for _, timings in alone) for key in ("draft_n", "draft_n_accepted"))
    assert 0 < accepted < drafted and any(timings["cache_n"] for _, timings in alone)


@pytest.mark.parametrize(
    ("family", "kind"),
    [("llama", None), ("llama", "Q4_K_M"), ("llama", "IQ3_S"), ("granitemoe", "Q4_0"), ("qwen3_5_text", None)],
    ids=["INT_N", "panels", "a type that ggml decodes", "experts", "a recurrent state"],
)
def test_through_the_server(model_of, family, kind, tmp_path):
    with serving(tmp_path, model_of(family, kind)) as client:
        assert_same_answers(client.base_url.port, [1, 9, 45, 150], 60)


def test_in_a_sliding_windows_ring(model_of, tmp_path):
    with serving(tmp_path, model_of("gemma4_text", None), "--", "-ub", 64, "--ctx-checkpoints", 0) as client:
        port, prompts = client.base_url.port, [prompt(0, 200), prompt(1, 3)]
        expected = [answer(port, x, 330, **NO_DRAFTS)[0] for x in prompts]
        found = [answer(port, x, 330, id_slot=0) for x in prompts]
    assert [x == own for x, (own, _) in zip(expected, found, strict=True)] == [True] * 2
    assert 0 < found[0][1]["draft_n_accepted"] < found[0][1]["draft_n"]


@pytest.mark.parametrize("flags", [["-np", 11], ["-ctk", "q8_0", "-ctv", "q8_0"]], ids=["eleven clients", "Q8_0"])
def test_with_other_flags(model_of, flags, tmp_path):
    with serving(tmp_path, model_of("llama", "Q4_K_M"), "--", *flags) as client:
        assert_same_answers(client.base_url.port, range(1, 100, 9 if "-np" in flags else 30), 40)


def test_where_ggml_repacks(model_of, tmp_path):
    (kcfg := tmp_path / "kcfg.ini").write_text("[tmac]\nkernels.q4_0 = ggml\n")
    with serving(tmp_path, model_of("llama", "Q4_0"), "--kcfg", kcfg) as client:
        port = client.base_url.port
        expected, found = (answer(port, prompt(0, 9), 100, cache_prompt=False, **x) for x in (NO_DRAFTS, {}))
    assert found[0] == expected[0] and found[1]["draft_n"] > 0


def test_on_an_arm_core_with_matrix_instructions(model_of, tmp_path):
    require("qemu-aarch64")
    with serving(tmp_path, model_of("llama", "Q4_K_M"), "--device", "qemu:max", "-c", 256) as client:
        assert_same_answers(client.base_url.port, [2, 14], 24)


def drafts_of_run(*arguments):
    """How many tokens were accepted, and how many drafted."""
    with_drafts, without = (tmac("run", *arguments, "--json", *flags) for flags in ([], ["--no-speculation"]))
    assert json.loads(with_drafts.stdout)["text"] == json.loads(without.stdout)["text"]
    assert "drafted" not in without.stderr
    return np.array(re.search(r"(\d+) of (\d+) drafted tokens", with_drafts.stderr).groups(), int)


@pytest.mark.parametrize(("temperature", "seeds"), [(0, 1), (0.8, 4)])
def test_run_samples_the_same_text(real_q4_0, temperature, seeds):
    """What a seed samples depends on the CPU's last bits, and one answer may copy nothing."""
    arguments = real_q4_0, "-p", requests()["code"][0], "-n", 150, "--temp", temperature
    accepted, drafted = sum(drafts_of_run(*arguments, "--seed", seed) for seed in range(seeds))
    assert 0 < accepted < drafted


def test_run_rolls_a_recurrent_state_back(model_of, tmp_path):
    """With all but three tokens suppressed, the text repeats itself in part."""
    suppressed = GGUFValue(
        [x for x in range(TOKENS) if x not in (300, 301, 302)], GGUFValueType.ARRAY, GGUFValueType.INT32
    )
    model = rewritten(
        model_of("qwen3_5_text", None),
        tmp_path / "few.gguf",
        metadata=lambda fields: without_witness(fields) | {"tokenizer.ggml.suppress_tokens": suppressed},
    )
    accepted, drafted = drafts_of_run(model, "--raw", "-p", "a", "-n", 400, "--no-check")
    assert 0 < accepted < drafted


@pytest.mark.parametrize("flags", [["--no-speculation"], ["--", "--spec-draft-n-max", 0]])
def test_it_can_be_turned_off(tiny, flags, tmp_path):
    with serving(tmp_path, tiny, *flags) as client:
        assert "draft_n" not in answer(client.base_url.port, prompt(0, 5))[1]


def test_probabilities_after_sampling_are_not_lost(tiny, tmp_path):
    with serving(tmp_path, tiny) as client:
        found, _ = answer(client.base_url.port, prompt(0, 5), post_sampling_probs=True)
    assert all(x["top_probs"] for x in found)


def test_tools_are_refused_by_a_template_without_any(tiny, tmp_path):
    tool = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}}}
    body = {"messages": [{"role": "user", "content": "Hello"}], "tools": [tool], "max_tokens": 1}
    model = with_chat_template(tiny, tmp_path / "chat.gguf")
    with serving(tmp_path, model) as client:
        status, _, refusal = post(port := client.base_url.port, "/v1/chat/completions", body)
        assert status == 400 and "has no place for tools" in refusal["error"]["message"]
        assert post(port, "/v1/chat/completions", body | {"tool_choice": "none"})[0] == 200
    (template := tmp_path / "tools.jinja").write_text(
        "{% for t in tools %}{{ t.function.name }}{% endfor %}{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    with serving(tmp_path, model, "--", "--chat-template-file", template) as client:
        assert "weather" in post(client.base_url.port, "/apply-template", body)[2]["prompt"]
