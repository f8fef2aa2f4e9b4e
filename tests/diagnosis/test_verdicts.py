"""`inspect`, `doctor`, `validate` and `run` give one verdict on a file, and it is the right one."""

import json
import os
import runpy
import shutil

import numpy as np
import pytest

from tests.support import shared, tmac, tmac_error
from tests.support.logits import rewritten
from tests.support.packing import changed, pack
from tests.support.serving import post, serving
from tmac_py.formats.model_file import open_gguf

SOUND = """activations_beyond_fp16 attention_sum_beyond_fp16 lfm2_parallel_sequences nan_in_idle_expert
nan_in_unused_rows prism_old_id""".split()  # noqa: SIM905
REFUSED = {
    "lora_on_repacked/adapter.gguf": "is a LoRA adapter, not a model",
    "ollama_blob/sha256-2c3d": "Ollama stores a model so",
    "split_joined_by_cat/model.gguf": "llama-gguf-split --merge",
    "prism_ptq1_0/model.gguf": "Use the PQ2_0 file",
}


@pytest.fixture
def case(tmp_path):
    def make(path):
        name = path.partition("/")[0]
        runpy.run_path(shared("cases/make_files.py"))["CASES"][name](tmp_path / name)
        return tmp_path / path

    return make


def said_by_all(model, folder, is_sound):
    commands = [("inspect", 2), ("doctor", 1), (f"validate -n 6 -o {folder}/report", 1), ("run -p a -n 6", 2)]
    results = [tmac(*words.split(), model, status=0 if is_sound else status) for words, status in commands]
    return [result.stdout + result.stderr for result in results]


def assert_refused_by_all(model, folder, words):
    assert [said for said in said_by_all(model, folder, is_sound=False) if words not in said] == []


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_file_passes(case, name, tmp_path):
    for said in said_by_all(case(f"{name}/model.gguf"), tmp_path, is_sound=True):
        assert ("infinite or NaN" in said) == name.startswith("nan") and "damaged" not in said


@pytest.mark.parametrize("path", REFUSED)
def test_a_file_is_called_what_it_is(case, path, tmp_path):
    assert_refused_by_all(case(path), tmp_path, REFUSED[path])


def test_an_encoder_is_served_and_not_asked_for_text(case, tmp_path):
    model = case("bert_reranker/model.gguf")
    assert "does not generate text" in tmac("doctor", model).stdout
    for command in (["validate"], ["run", "-p", "a"], ["chat"]):
        assert "does not generate text" in tmac_error(*command, model)
    with serving(tmp_path, model) as client:
        assert len(post(client.base_url.port, "/v1/embeddings", {"input": "a"})[2]["data"][0]["embedding"]) == 256


def test_checkpoints(case):
    assert pack(case("compressed_offline_rotation"))[0].layouts
    assert "norm_topk_prob" in tmac_error("inspect", case("router_not_normalized"))


def test_a_file_in_the_wrong_place_is_called_what_it_is(tiny, tiny_checkpoint, tmp_path):
    run = "run", tiny, "-p", "a"
    assert "Give the folder that PEFT saved" in tmac_error(*run, "--lora", tiny_checkpoint / "model.safetensors")
    assert "its metadata calls it a model" in tmac_error(*run, "--lora", tiny)
    assert "is a GGUF of a llama model" in tmac_error("quantize", tiny, "--bits", 2, "-o", tmp_path / "out")


def test_ggmls_kernels_can_be_asked_for(real_q4_0):
    answer = tmac("run", real_q4_0, "-p", "a", "-n", 2, "--json", "--", "--no-repack")
    assert json.loads(answer.stdout)["kernel_tensors"] == 0 and "as repacking is turned off" in answer.stderr


def with_a_hole(path, start, length):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(min(length, path.stat().st_size - start)), start)
    return path


@pytest.mark.parametrize(("start", "length"), [(70 << 20, 1 << 30), (50 << 20, 1 << 16)], ids=["its end", "one piece"])
def test_a_half_downloaded_model_fails(real_q4_0, tmp_path, start, length):
    model = with_a_hole(shutil.copy(real_q4_0, tmp_path / "half.gguf"), start, length)
    assert_refused_by_all(model, tmp_path, "is only partly there")


def test_a_half_downloaded_checkpoint_or_int_n_file_fails(tiny, tiny_checkpoint, tmp_path):
    weights = changed(tiny_checkpoint, tmp_path / "half") / "model.safetensors"
    for path in (weights, shutil.copy(tiny, tmp_path / "half.gguf")):
        with_a_hole(path, path.stat().st_size // 2, 1 << 30)
        assert "is only partly there" in tmac_error("run", path, "-p", "a")


def test_nan_never_becomes_text(tiny, tmp_path):
    """In a norm it is found beforehand. In one token's embedding, it is found when that token comes."""
    model, content = open_gguf(path := rewritten(tiny, tmp_path / "nan.gguf")), bytearray(path.read_bytes())
    infos = {info.role: info for info in model.container.tensors}
    np.frombuffer(content, "<f4", 1, infos["ffn_norm"].offset)[:] = np.nan
    (norm := tmp_path / "norm.gguf").write_bytes(content)
    assert_refused_by_all(norm, tmp_path, "ffn_norm.weight are infinite or NaN")
    assert "output is NaN" in tmac_error("run", norm, "-p", "a", "--no-check", status=1)

    content, row_bytes = bytearray(path.read_bytes()), model.nbytes(infos["token_embd"]) // 400
    np.frombuffer(content, "<f2", 1, infos["token_embd"].offset + (3 + ord("~")) * row_bytes)[:] = np.nan
    path.write_bytes(content)
    assert tmac("run", path, "-p", "a", "-n", 4).stdout.strip()
    assert "output is NaN" in tmac_error("run", path, "-p", "a ~", status=1)
