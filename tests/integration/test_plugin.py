"""The plug-in in other people's builds of llama.cpp, against the same builds without it."""

import json
import os
import re
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from tests.support import require, tmac, tmac_command, tmac_error
from tests.support.families import gptq_model
from tests.support.hosts import conda_prefix, node_modules, run_node
from tests.support.logits import mean_kl
from tests.support.models import tiny_model
from tests.support.packing import pack
from tests.support.programs import llama_programs
from tests.support.servers import free_port, wait_until
from tests.support.stock import all_on_tmac, as_float16, assert_agrees, quantized, short_predictions
from tmac_py.codegen.default_table import default_remainder
from tmac_py.compiler.host import host_isa
from tmac_py.devices.local import Host
from tmac_py.formats.model_file import open_gguf
from tmac_py.values.block_types import GGML_TYPES

pytestmark = pytest.mark.slow

TEXT, VOCABULARY = "The capital of France is Paris, and the capital of Italy is", 49152
ALL_TAKEN = "tmac: 210 Q4_0 tensors are on the lookup-table kernels"
MAX_KL = 0.01  # both sides round their activations


def log_softmax(logits):
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def assert_same_predictions(expected, found, log):
    assert log.count(ALL_TAKEN) == 1 and re.search(r"lookup-table kernels ran \d+ products", log), log
    assert len(found) >= 4 and not np.array_equal(expected, found)
    assert mean_kl(expected, found) <= MAX_KL < mean_kl(expected, np.roll(expected, 1, axis=0)) / 10


@pytest.fixture(scope="module")
def tap(tmp_path_factory):
    require("gcc")
    path, source = tmp_path_factory.mktemp("tap") / "tap.so", Path(__file__).with_name("logits_tap.c")
    subprocess.run(["gcc", "-shared", "-fPIC", f"-I{conda_prefix() / 'include'}", source, "-o", path], check=True)
    return path


def ask_server(port):
    def is_ready():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200

    wait_until(is_ready)
    body = json.dumps({"prompt": TEXT, "n_predict": 8, "temperature": 0, "ignore_eos": True}).encode()
    urllib.request.urlopen(f"http://127.0.0.1:{port}/completion", body).read()


def tapped(program, model, tap, folder, wrapper=(), environment=None):
    """Each batch's last token, its log-probabilities, and the log."""
    folder.mkdir()
    port = free_port()
    flags = {
        "llama-bench": ["-p", 8, "-n", 6, "-r", 1, "--no-warmup", "-fa", 1],
        "llama-completion": ["-p", TEXT, "-n", 8, "--temp", 0, "-no-cnv", "--ignore-eos", "-c", 256, "--no-warmup"],
        "llama-server": ["--host", "127.0.0.1", "--port", port, "-c", 256, "--no-warmup", "--offline"],
    }[program]
    # Only the program has llama.cpp's functions, which the tap needs.
    tapping = ["sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"', tap]
    command = list(map(str, [*wrapper, *tapping, conda_prefix() / "bin" / program, "-m", model, "-t", 1, *flags]))
    environment = {**os.environ, "TAP_FILE": str(folder / "logits"), **(environment or {})}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            ask_server(port) if program == "llama-server" else process.wait()
        finally:
            process.terminate()
    assert process.returncode == 0, (folder / "log").read_text()
    rows = np.fromfile(folder / "logits", "f4").reshape(-1, 1 + VOCABULARY)
    return rows[:, 0], log_softmax(rows[:, 1:]), (folder / "log").read_text()


@pytest.mark.parametrize("program", ["llama-bench", "llama-completion", "llama-server"])
@pytest.mark.conda
def test_conda_forges_programs(program, plugin, real_q4_0, tap, tmp_path):
    by_variable = {"environment": {"GGML_BACKEND_PATH": str(plugin)}}
    way_in = by_variable if program == "llama-bench" else {"wrapper": tmac_command("plugin", "--")}
    their_tokens, expected, their_log = tapped(program, real_q4_0, tap, tmp_path / "theirs")
    tokens, found, log = tapped(program, real_q4_0, tap, tmp_path / "ours", **way_in)
    shared = np.cumprod(tokens == their_tokens).sum()  # until a near tie sends the two texts apart
    assert "tmac:" not in their_log and "attention kernels ran" in log
    assert_same_predictions(expected[:shared], found[:shared], log)


@pytest.mark.conda
def test_llama_server_as_ollama_starts_it(real_q4_0, tap, tmp_path):
    """From 0.30. It puts its own folders first in the library path, and on a machine with a GPU it takes
    GGML_BACKEND_PATH for itself. It counts any buffer as a GPU's unless the name starts with CPU."""
    library = conda_prefix() / "lib"
    variables = f'LD_LIBRARY_PATH="{library}:$LD_LIBRARY_PATH" GGML_BACKEND_PATH="{library}/libggml-cuda.so"'
    flags = "--no-webui -np 1 --log-verbosity 4 --no-log-prefix --no-log-timestamps --flash-attn auto --no-jinja"
    ollama = ["sh", "-c", f'{variables} exec "$@" {flags} --chat-template chatml --context-shift', "ollama"]
    log = tapped("llama-server", real_q4_0, tap, tmp_path / "run", [*tmac_command("plugin", "--"), *ollama])[2]
    buffers = re.findall(r"(\S+)\s+\w+\s+buffer size\s*=", log)
    assert log.count(ALL_TAKEN) == 1 and "CPU_TMAC" in buffers and all(name.startswith("CPU") for name in buffers)


def test_node_llama_cpp(plugin, real_q4_0):
    request = {"model": real_q4_0, "threads": 2, "text": TEXT}
    expected, their_log = run_node(request)
    for variable in ("GGML_BACKEND_PATH", "LD_PRELOAD"):
        found, log = run_node(request, {variable: plugin})
        assert "tmac:" not in their_log and "attention kernels ran" in log
        assert_same_predictions(*(np.log(np.maximum(rows, 1e-30)) for rows in (expected, found)), log)


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    gptq_model(folder := tmp_path_factory.mktemp("experts") / "model", "qwen3_moe", tie_word_embeddings=True)
    return quantized(as_float16(pack(folder, no_check=True, output_type="f16")[0]), "Q4_0")


def in_conda(path, plugin=None, flags=(), **environment):
    environment |= {"LD_PRELOAD": str(plugin)} if plugin else {}
    return short_predictions(
        path, program=conda_prefix() / "bin/llama-perplexity", environment=environment, flags=flags
    )


@pytest.mark.conda
def test_experts_and_a_cache_of_weights(experts, plugin, tmp_path):
    (found, log), (again, warm_log) = (in_conda(experts, plugin, TMAC_WEIGHT_CACHE=str(tmp_path)) for _ in range(2))
    assert "tmac: 15 Q4_0 tensors are on" in log and "have been written to" in log
    assert_agrees(in_conda(experts)[0], found, has_experts=True)
    assert f"weights are mapped from {tmp_path}/{experts.name}-" in warm_log and np.array_equal(found, again)


@pytest.mark.conda
def test_a_kcfg_is_built_in_or_named_at_run_time(experts, plugin, tmp_path):
    isa, spec = host_isa(), open_gguf(experts).matrices["token_embd.weight"]
    core, schedule = next(iter(Host().description.cpu.core_types)), default_remainder(isa)
    (kcfg := tmp_path / "kcfg.ini").write_text(
        f"[tmac]\n[tmac.core.{core}]\nisa = {isa.name}\ndecode.{spec.name} = {schedule}\n"
    )
    tmac("plugin", "--kcfg", kcfg, "-o", tuned := tmp_path / "tuned.so")
    ran = f"ran decode.{spec.name} with {schedule} (tuned)"
    assert ran in (log := in_conda(experts, tuned, ["-ub", 1])[1]) and "m32_k128" not in log  # the probe's shape

    kcfg.write_text("[tmac]\nkernels = ggml\n")
    found, log = in_conda(experts, tuned, TMAC_KCFG_FILE=str(kcfg))
    assert "no tensor of this model is on the lookup-table kernels" in log and np.array_equal(
        found, in_conda(experts)[0]
    )
    kcfg.write_text("[tmac]\ntable_bits = 7\n")
    assert "gives table_bits as 7, so the plug-in stays out" in in_conda(experts, plugin, TMAC_KCFG_FILE=str(kcfg))[1]


def test_a_host_reads_back_the_bytes_of_every_type(experts, plugin, tmp_path):
    require("gcc")
    library, source = next(node_modules().glob("@node-llama-cpp/linux-*/bins/*/libllama.*so")), Path(__file__).parent
    linking = [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["gcc", source / "save_model.c", *linking, "-o", tmp_path / "save"], check=True)
    tiny_model(tmp_path / "model", bits=4, hidden_size=256, num_hidden_layers=1, vocab_size=403)
    float16 = as_float16(pack(tmp_path / "model", no_check=True, output_type="f16", embedding_type="f16")[0])
    environment = {**os.environ, **all_on_tmac(tmp_path), "LD_PRELOAD": str(plugin)}
    for path in (experts, *(quantized(float16, kind) for kind in GGML_TYPES)):
        command = [tmp_path / "save", path, tmp_path / "saved.gguf"]
        log = subprocess.run(command, env=environment, cwd=library.parent, capture_output=True, check=True).stderr
        original, saved = (
            {x.name: y.read(x).tobytes() for x in y.container.tensors} for y in map(open_gguf, command[1:])
        )
        assert b"tensors are on the lookup-table kernels" in log
        assert [name for name in original if saved[name] != original[name]] == [], path


def test_it_needs_only_the_c_library_and_exports_only_its_ways_in(plugin):
    with plugin.open("rb") as file:
        elf = ELFFile(file)
        needed = {tag.needed.partition(".")[0] for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
        symbols = [(x.name, x["st_shndx"] == "SHN_UNDEF") for x in elf.get_section_by_name(".dynsym").iter_symbols()]
    assert needed <= {"libc", "libm", "libpthread", "libdl"}
    assert {name for name, is_import in symbols if not is_import} == {
        "ggml_backend_init",
        "llama_backend_init",
        "tmac_plugin_attach",
    }
    assert not [name for name, is_import in symbols if is_import and name.startswith(("ggml", "llama", "_Z"))]


def test_the_wrapper_keeps_arguments_and_status_and_names_what_it_cannot_reach(plugin):
    said = tmac("plugin", "--", "sh", "-c", 'printf "%s|" "$@"; exit 3', "sh", "a b", "--kcfg", "$HOME", status=3)
    assert said.stdout == "a b|--kcfg|$HOME|"
    assert "There is no program" in tmac_error("plugin", "--", "no-such-llama")
    assert "has llama.cpp linked into it" in tmac_error("plugin", "--", llama_programs() / "llama-bench")
