"""Packing and loading a checkpoint of Llama-2-7B's size, with random weights. It needs 5 GB of disk."""

import re
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support import tmac_command
from tests.support.models import tokenizer
from tests.support.weights import save_checkpoint
from tmac_py.devices.local import host_isa
from tmac_py.llama.build import build_llama

BLOCKS, WIDTH, FFN, VOCABULARY, CONTEXT = 32, 4096, 11008, 32001, 256


def write_checkpoint(folder):
    rng = np.random.default_rng(0)

    def layer(rows, cols):
        return {
            "qweight": rng.integers(-(2**31), 2**31, (cols // 16, rows), np.int32),
            "qzeros": rng.choice([0x66666666, 0x69696969], (cols // 128, rows // 16)).astype(np.int32),
            "scales": rng.uniform(0.005, 0.01, (cols // 128, rows)).astype(np.float16),
            "g_idx": np.arange(cols, dtype=np.int32) // 128,
        }

    layers = dict.fromkeys((f"self_attn.{x}_proj" for x in "qkvo"), layer(WIDTH, WIDTH))
    layers |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), layer(FFN, WIDTH)) | {"mlp.down_proj": layer(WIDTH, FFN)}
    norm, embedding = np.ones(WIDTH, np.float16), (0.02 * rng.standard_normal((VOCABULARY, WIDTH), "f4")).astype("f2")
    layers |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), {"weight": norm})  # noqa: RUF024
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": embedding, "model.norm.weight": norm}
    for block in range(BLOCKS):
        tensors |= {f"model.layers.{block}.{name}.{k}": v for name, parts in layers.items() for k, v in parts.items()}
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": BLOCKS}
    config |= {"hidden_size": WIDTH, "intermediate_size": FFN, "num_attention_heads": 32, "vocab_size": VOCABULARY}
    config["quantization_config"] = {"bits": 2, "group_size": 128, "sym": False, "checkpoint_format": "gptq_v2"}
    (save_checkpoint(folder, tensors, config) / "tokenizer.model").write_bytes(tokenizer())


def family(pid):
    children = [int(x) for task in Path(f"/proc/{pid}/task").iterdir() for x in (task / "children").read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def peak_of(command, field):
    """The most bytes that /proc showed in this field for the process and its children together."""
    peak = 0
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):
                texts = "".join(Path(f"/proc/{pid}/status").read_text() for pid in family(process.pid))
                peak = max(peak, sum(int(kb) << 10 for kb in re.findall(rf"{field}:\s*(\d+)", texts)))
            time.sleep(0.01)
    assert process.returncode == 0
    return peak


@pytest.fixture
def folder(tmp_path):
    write_checkpoint(tmp_path / "checkpoint")
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_pack_load_and_run(benchmark, record, folder):
    model, cli = folder / "model.gguf", build_llama(host_isa()) / "llama-cli"
    private = benchmark.pedantic(peak_of, (tmac_command("pack", folder / "checkpoint", "-o", model), "RssAnon"))
    run, seconds = (
        [cli, "-m", model, "-c", str(CONTEXT), "-p", "a", "-st", "--chat-template", "{{ messages[0].content }}"],
        [],
    )
    resident = peak_of([*run, "-n", "16"], "VmHWM")
    for _ in range(5):
        start = time.perf_counter()
        log = subprocess.run([*run, "-n", "1", "--no-warmup"], capture_output=True, text=True, errors="replace")
        rate = float(re.search(r"Prompt: ([\d.]+)", log.stdout)[1])
        assert "224 of 224" in log.stderr and rate > 0
        seconds.append(time.perf_counter() - start)
    kv_cache = 2 * 2 * BLOCKS * WIDTH * CONTEXT
    record(
        {
            "pack, s": round(benchmark.stats["median"]),
            "pack, private GB": round(private / 1e9, 2),
            "file, GB": round(model.stat().st_size / 1e9, 2),
            "peak resident less KV, over file": round((resident - kv_cache) / model.stat().st_size, 2),
            "start to first token, s": round(float(np.median(seconds)), 1),
        }
    )
