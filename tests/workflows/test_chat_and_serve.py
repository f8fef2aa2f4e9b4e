"""`tmac chat`, `tmac serve`, and llama.cpp's flags on them and on `tmac run`."""

import json
import os
import socket
import subprocess

import pytest

from tests.support import ROOT, require, tmac, tmac_command, tmac_error
from tests.support.logits import with_chat_template
from tests.support.models import tiny_model
from tests.support.packing import pack, random_adapter
from tests.support.servers import wait_until
from tests.support.serving import naming, serving

SYSTEM = 'Be "brief" {{ x }} $HOME é'
ENVIRONMENT = {"PYTHONPATH": str(ROOT)}


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    return with_chat_template(tiny, tmp_path_factory.mktemp("chat") / "chat.gguf")


@pytest.fixture
def adapter(tmp_path):
    return random_adapter(tmp_path / "my adapter.gguf")


@pytest.fixture(params=["host", "android", "ssh:board"])
def device(request, machines):
    """Its name, and a function that lists what runs on it."""
    if request.param == "host":
        return "host", list
    machine = machines()
    request.getfixturevalue("adb").attach(machine) if request.param == "android" else request.getfixturevalue("sshd")(
        machine
    )
    return request.param, machine.processes


def streamed(client, *turns):
    messages = [{"role": role, "content": content} for role, content in turns]
    chunks = client.chat.completions.create(model="any", messages=messages, max_tokens=6, stream=True)
    return [text for chunk in chunks if chunk.choices and (text := chunk.choices[0].delta.content)]


def text_of(*arguments):
    return json.loads(tmac("run", "--json", *arguments).stdout)["text"]


def test_the_openai_client_streams_and_ctrl_c_leaves_nothing(request, device, model, tmp_path):
    (name, processes), alias = device, f"alias-{os.getpid()}"
    flags = ["-m", model, "--device", name, "-c", 256, "--temp", 0, "-sys", SYSTEM]
    with serving(tmp_path, *flags, "--", "--alias", alias) as client:
        pieces = streamed(client, ("user", "Hello"))
        assert pieces == streamed(client, ("system", SYSTEM), ("user", "Hello"))
        assert pieces != streamed(client, ("system", "Another"), ("user", "Hello"))
        assert [entry.id for entry in client.models.list()] == [alias] and naming(alias)
        assert client.base_url.host == "127.0.0.1"
    assert len(pieces) > 1 and "".join(pieces).strip() == text_of(*flags, "-p", "Hello", "-n", 6)
    wait_until(lambda: not processes() and not naming(alias), 20)
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0
    assert name != "android" or not request.getfixturevalue("adb").adb("forward", "--list").stdout.strip()


def test_chat_remembers_the_conversation(device, model):
    name, processes = device
    command = tmac_command("chat", model, "--device", name, "-sys", SYSTEM, "--", "-n", 2, "-v")
    result = subprocess.run(
        command,
        input="first words\nsecond\n",
        capture_output=True,
        text=True,
        env=os.environ | ENVIRONMENT,
        timeout=1800,
    )
    assert result.returncode == 0 and result.stdout.count("Generation:") == 2, result.stderr[-2000:]
    last = [line for line in result.stderr.splitlines() if '"prompt":' in line][-1]
    assert all(json.dumps(x, ensure_ascii=False)[1:-1] in last for x in (SYSTEM, "user: first words", "user: second"))
    assert not processes()


def test_the_usual_flags_of_run(model, adapter):
    usual = [model, "-p", "a", "-n", 16]
    plain, adapted = text_of(*usual), text_of(*usual, "--lora", adapter)
    assert plain != adapted == text_of(*usual, "--lora", adapter, "--", "--top-k", 5)
    first, again, other = (text_of(*usual, "--temp", 5, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    assert text_of(*usual, "--temp", 5, "--", "--top-k", 1) == plain
    assert "context" in tmac_error("run", model, "-p", "a b " * 400, "-c", 256, status=1)


def test_a_draft_model_of_other_shapes_runs_on_defaults(model, tiny, tmp_path):
    tiny_model(tmp_path / "draft", bits=4, hidden_size=64, intermediate_size=128)
    pack(tmp_path / "draft")
    flags = ["--kcfg", tiny.with_suffix(".kcfg.ini"), "--temp", 0]
    with serving(
        tmp_path, model, *flags, "--", "-md", tmp_path / "draft.gguf", "--spec-type", "draft-simple"
    ) as client:
        assert streamed(client, ("user", "Hello"))
    assert "so this model runs by its own description" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["chat"], "Missing argument 'MODEL'"),
        (["chat", "MODEL", "--top-k", "1"], "--top-k"),
        (["chat", "MODEL", "other.gguf"], "go after `--`"),
        (["chat", "MODEL", "--lora", "absent.gguf"], "LoRA adapter"),
        (["serve", "MODEL", "--", "--host", "0.0.0.0"], "always on loopback"),
        (["serve", "MODEL", "--port", "TAKEN"], "Choose another with --port"),
        (["run", "MODEL", "-p", "a", "--raw", "-sys", "b"], "--raw leaves out"),
        (["deploy", "MODEL", "--device", "qemu:max"], "no place to leave a model"),
    ],
)
def test_mistakes(model, arguments, words):
    if "qemu:max" in arguments:
        require("qemu-aarch64")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        values = {"MODEL": model, "TAKEN": taken.getsockname()[1]}
        assert words in tmac(*(values.get(word, word) for word in arguments), status=2).stderr


def test_a_flag_that_llama_cpp_lacks(model):
    for command in (["chat"], ["run", "-p", "a"]):
        assert "does not know the flag --no-such" in tmac_error(*command, model, "--", "--no-such", status=1)
