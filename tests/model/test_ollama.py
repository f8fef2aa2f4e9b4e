"""ollama:NAME, on a store that the real Ollama has written."""

import json
import os
import shutil
import subprocess

import pytest
from gguf import GGUFValue, GGUFValueType

from tests.support import require, tmac, tmac_error
from tests.support.logits import rewritten, with_chat_template
from tests.support.packing import random_adapter
from tests.support.stock import as_float16, quantized
from tmac_py.formats.model_file import open_gguf

pytestmark = pytest.mark.conda
SYSTEM = 'Be "brief", é'
# In a network of its own, with nothing but loopback.
CREATE = """ip link set lo up; ollama serve >log 2>&1 & trap "kill $!" EXIT
for try in $(seq 300); do ollama list && break; sleep 0.2; done
for name; do ollama create "$name" -f "$(echo "$name" | tr /: --)" || exit; done"""


@pytest.fixture(scope="module")
def home(tiny, tmp_path_factory):
    require("ollama", "unshare", "ip")
    folder = tmp_path_factory.mktemp("home")
    bare = quantized(
        as_float16(open_gguf(shutil.copy(tiny, folder / "bare.gguf"))), "Q4_0", "--allow-requantize", "--pure"
    )
    chat, adapter = with_chat_template(bare, folder / "chat.gguf"), random_adapter(folder / "adapter.gguf")
    gemma = {"general.architecture": GGUFValue("gemma3", GGUFValueType.STRING)}
    dialect = rewritten(
        bare, folder / "dialect.gguf", metadata=lambda x: {k: (x | gemma)[k] for k in x if k != "general.type"}
    )
    modelfiles = {
        "tiny": f"FROM {chat}",
        "me/Tuned:v1": f'FROM {chat}\nADAPTER {adapter}\nSYSTEM """{SYSTEM}"""',
        "bare": f'FROM {bare}\nTEMPLATE "Q: {{{{ .Prompt }}}}"',
        "dialect": f"FROM {dialect}",
    }
    for name, text in modelfiles.items():
        (folder / name.replace("/", "-").replace(":", "-")).write_text(text)
    environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin", "HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}
    subprocess.run(["unshare", "-Urn", "sh", "-c", CREATE, "sh", *modelfiles], cwd=folder, env=environment, check=True)
    return folder


def text_of(*arguments, **environment):
    return json.loads(tmac("run", *arguments, "-p", "a name", "-n", 12, "--json", env=environment).stdout)["text"]


def test_a_name_runs_its_file_with_its_adapter_and_its_system_prompt(home, tmp_path):
    plain, adapter = text_of(home / "chat.gguf"), ["--lora", home / "adapter.gguf"]
    assert text_of("ollama:tiny", HOME=home) == plain
    store = {"OLLAMA_MODELS": home / ".ollama/models"}
    assert text_of("ollama:me/tuned:V1", **store) == text_of(home / "chat.gguf", *adapter, "-sys", SYSTEM) != plain
    assert text_of("ollama:me/tuned:v1", "-sys", "b", **store) == text_of(home / "chat.gguf", *adapter, "-sys", "b")
    deployed = tmac(
        "deploy", "ollama:registry.ollama.ai/library/tiny:latest", "--json", env={"HOME": home}, cwd=tmp_path
    ).stdout
    assert "tiny.gguf" in json.loads(deployed)["files"]


def test_what_it_cannot_take_is_named(home, tmp_path):
    at_home = {"env": {"HOME": home}}
    assert "cannot use Ollama's" in tmac("run", "ollama:bare", "-p", "a", "-n", 1, **at_home).stderr
    assert "only Ollama reads correctly" in tmac_error("run", "ollama:dialect", "-p", "a", **at_home)
    for name in ("tiny:3b", "../../tiny", ""):
        assert "me/tuned:v1, tiny:latest" in tmac_error("inspect", f"ollama:{name}", **at_home)
    assert "set OLLAMA_MODELS" in tmac_error("inspect", "ollama:tiny", env={"OLLAMA_MODELS": tmp_path})
    shutil.copytree(home / ".ollama/models/manifests", tmp_path / "manifests")
    assert "ollama pull tiny" in tmac_error("inspect", "ollama:tiny", env={"OLLAMA_MODELS": tmp_path})
