"""Other people's builds of llama.cpp, for the plug-in and the library."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from gguf import GGUFValue, GGUFValueType

from tests.support import require, unavailable
from tmac_py.formats.container import write_container

_NODE_SCRIPT = Path(__file__).with_name("node_host.mjs")


def conda_prefix():
    require("llama-completion")
    return Path(shutil.which("llama-completion")).resolve().parents[1]


def node_modules():
    folder = Path(os.environ.get("TMAC_TEST_NODE", ""), "node_modules")
    if not (folder / "node-llama-cpp").is_dir():
        unavailable("TMAC_TEST_NODE does not name a folder in which node-llama-cpp is installed")
    return folder


def run_node(request, environment=None, wrapper=()):
    """node-llama-cpp's answer, and the log. node_host.mjs has the requests."""
    require("node")
    node_modules()
    command = [*wrapper, "node", _NODE_SCRIPT, json.dumps(request, default=str)]
    environment = {**os.environ, **{name: str(value) for name, value in (environment or {}).items()}}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def with_vocabulary(model, path):
    """A server wants one, and a preset has none."""
    count = next(info.shape[0] for info in model.container.tensors if info.name == "token_embd.weight")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += [f"t{number}" for number in range(len(tokens), count)]
    metadata = model.container.metadata | {
        "tokenizer.ggml.model": GGUFValue("llama", GGUFValueType.STRING),
        "tokenizer.ggml.tokens": GGUFValue(tokens, GGUFValueType.ARRAY, GGUFValueType.STRING),
    }
    write_container(path, metadata, list(map(model.unchanged, model.container.tensors)), "")
    return path
