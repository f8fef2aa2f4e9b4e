"""The defaults of `tmac serve` and of `run.sh serve`."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from tests.support import tmac, tmac_command, tmac_error
from tests.support.logits import with_chat_template
from tests.support.servers import free_port, wait_until
from tests.support.serving import naming, post, serving

CHAT = {"messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    return with_chat_template(tiny, tmp_path_factory.mktemp("server") / "chat.gguf")


@pytest.fixture(params=["tmac serve", "run.sh serve"])
def server(request, model, tmp_path):
    """Starts it with tmac's flags, and gives its port. Its log is tmp_path / "log"."""

    @contextmanager
    def direct(*flags):
        with serving(tmp_path, model, *flags) as client:
            yield client.base_url.port

    @contextmanager
    def deployed(*flags):
        tmac("deploy", model, "--folder", tmp_path / "deployed", *flags)
        command = [tmp_path / "deployed/run.sh", "serve", "--port", str(port := free_port())]
        with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                wait_until(lambda: process.poll() is not None or "listening on" in (tmp_path / "log").read_text())
                yield port
            finally:
                process.terminate()

    return direct if request.param == "tmac serve" else deployed


def prompt(seed, length):
    return np.random.default_rng(seed).integers(259, 400, length).tolist()


def complete(port, tokens, count=2, **options):
    body = {"prompt": tokens, "n_predict": count, "temperature": 0, "ignore_eos": True} | options
    status, _, answer = post(port, "/completion", body)
    assert status == 200, answer
    return answer


def test_conversations_have_their_own_context_a_prompt_cache_and_our_attention(server, tmp_path):
    with server() as port, ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda seed: complete(port, prompt(seed, 3000), 50), range(6))
        assert [x["tokens_predicted"] for x in answers] == [50] * 6
        for length in (190, 200):
            reused = [complete(port, prompt(10 + seed, length))["timings"]["cache_n"] for seed in range(6)]
        assert min(reused) >= 190
    log = (tmp_path / "log").read_text()
    assert "4 conversations run at once, of up to 4096 tokens" in log and "attention stays on ggml's" not in log


@pytest.mark.parametrize("server", ["run.sh serve"], indirect=True)  # which ends gently, and so gives its counts
def test_attention_reads_a_unified_caches_list_of_rows(server, tmp_path):
    """Conversations take turns, so that the rows of each lie among the others'."""
    found = {}
    for owner in ("ggml", "tmac"):
        (kcfg := tmp_path / "kcfg.ini").write_text(f"[tmac]\ntable_bits = 16\nkernels.attention = {owner}\n")
        with server("--kcfg", kcfg, "--", "--kv-unified", "--cache-ram", 0) as port:
            turns = [(prompt(slot, length), slot) for length in range(40, 400, 40) for slot in range(3)]
            answers = [complete(port, tokens, 1, id_slot=slot, n_probs=5) for tokens, slot in turns]
        found[owner] = [[y["logprob"] for y in x["completion_probabilities"][0]["top_logprobs"]] for x in answers]
        log = (tmp_path / "log").read_text()
        assert ("the attention kernels ran" in log) == ("attention stays on ggml's" not in log) == (owner == "tmac")
    assert np.abs(np.subtract(*found.values())).max() < 0.05 < np.std(found["ggml"], axis=0).min()


def test_web_pages_are_refused_unless_they_are_named(server):
    def ask(**headers):
        status, returned, _ = post(port, "/apply-template", CHAT, **headers)
        return status, returned.get_all("Access-Control-Allow-Origin")

    with server() as port:
        assert ask()[0] == ask(Origin=f"http://127.0.0.1:{port}")[0] == 200
        assert ask(Origin="https://a.test") == ask(Origin=f"http://a.test:{port}", Host=f"a.test:{port}") == (403, None)
    with server("--allow-origin", "https://A.test/", "--allow-origin", "http://b.test:3000") as port:
        assert [ask(Origin=x) for x in ("https://a.test", "http://b.test:3000", "http://b.test")] == [
            (200, ["https://a.test"]),
            (200, ["http://b.test:3000"]),
            (403, None),
        ]


def statuses(port, *keys):
    return [post(port, "/apply-template", CHAT, **{"Authorization": f"Bearer {x}"} if x else {})[0] for x in keys]


def test_keys_are_asked_for(server, tmp_path, monkeypatch):
    (tmp_path / "keys").write_bytes("\ufefffirst \r\n\r\n# a note\r\nsecond".encode())
    monkeypatch.setenv("LLAMA_ARG_API_KEY_FILE", str(tmp_path / "keys"))
    with server() as port:
        assert statuses(port, None, "other", "# a note", "first", "second") == [401, 401, 401, 200, 200]
    assert all(x.stat().st_mode & 0o077 == 0 for x in tmp_path.glob("deployed/api-keys.txt"))


def test_a_small_phone_gets_the_key_and_as_many_conversations_as_fit(phone, model, tmp_path, monkeypatch):
    phone.machine.set_memory(available=5 << 20)
    monkeypatch.setenv("LLAMA_API_KEY", "the-key")
    monkeypatch.setenv("LLAMA_ARG_TOP_K", "3")
    with serving(tmp_path, model, "--device", "android") as client, ThreadPoolExecutor(3) as pool:
        assert statuses(client.base_url.port, None, "the-key") == [401, 200] and not naming("the-key")
        body, key = {"prompt": "a", "n_predict": 2}, {"Authorization": "Bearer the-key"}
        assert list(pool.map(lambda _: post(client.base_url.port, "/completion", body, **key)[0], "abc")) == [200] * 3
    log = (tmp_path / "log").read_text()
    assert "1 conversation runs at once" in log and "does not read LLAMA_ARG_TOP_K" in log
    assert not list(phone.machine.path("/data").rglob("api-keys.txt"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--api-key-file", "empty"], "holds no API key"), (["--allow-origin", "localhost:3000"], "is no origin")],
)
def test_mistakes(model, tmp_path, flags, words):
    (tmp_path / "empty").write_text("\n")
    assert words in tmac_error("serve", model, "--port", 0, *flags, cwd=tmp_path)


def test_a_draft_model_is_used(model, tmp_path):
    with serving(tmp_path, model, "--", "-md", model, "--spec-draft-p-min", 0) as client:
        assert complete(client.base_url.port, prompt(0, 10), 20)["timings"].get("draft_n_accepted", 0) > 5


def test_the_server_dies_with_tmac(model):
    command = tmac_command("serve", model, "--port", 0, "--", "--alias", alias := f"killed-{free_port()}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert re.match("http", process.stdout.readline()) and len(naming(alias)) == 2
        process.kill()
    wait_until(lambda: not naming(alias), 20)
