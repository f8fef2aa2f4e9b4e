"""Checkpoints that transformers accepts, and that are easily converted wrongly. Packing holds each against it."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file
from transformers import LlamaTokenizer, PreTrainedTokenizerFast

from tests.support import tmac, tmac_error
from tests.support.models import ENGLISH, TOKENS, tiny_model
from tests.support.packing import changed, edit_json, llama_tokens, pack
from tests.support.weights import save_checkpoint
from tmac_py import TmacError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.pre_tokenizers import pre_tokenizer_name
from tmac_py.convert.vocabulary import vocabulary_metadata
from tmac_py.workflows.inspect import summarise

YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
NAN = np.full(128, np.nan, "f2")


def resaved(folder, added=(), special=(), **options):
    tokenizer = LlamaTokenizer.from_pretrained(folder, add_bos_token=True, **options)
    tokenizer.add_tokens(list(added))
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.save_pretrained(folder)


def byte_level(folder, pattern=LLAMA_3, normalizer=None):
    pre = tokenizers.pre_tokenizers
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = pre.Sequence(
        [pre.Split(tokenizers.Regex(pattern), "isolated"), pre.ByteLevel(False, use_regex=False)]
    )
    if normalizer:
        backend.normalizer = normalizer
    options = {"special_tokens": ["<unk>", "<s>", "</s>"], "initial_alphabet": pre.ByteLevel.alphabet()}
    backend.train_from_iterator(
        [ENGLISH], tokenizers.trainers.BpeTrainer(vocab_size=TOKENS, show_progress=False, **options)
    )
    PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>").save_pretrained(folder)
    return backend


def test_yarn_with_its_own_attention_factor_and_a_value_head(tmp_path):
    tiny_model(tmp_path / "plain", "qwen2", rope_parameters=YARN | {"attention_factor": 1.5})
    model, _ = pack(
        changed(tmp_path / "plain", tmp_path / "in", tensors={"v_head.summary.weight": np.ones((1, 128), "f2")})
    )
    assert model.container.get("qwen2.rope.scaling.attn_factor") == pytest.approx(1.5 / (1 + 0.1 * np.log(4)))


def test_a_bare_decoders_names_with_an_old_config_and_mistrals_default_window(tmp_path):
    tiny_model(folder := tmp_path / "in", "mistral", tie_word_embeddings=True, max_position_embeddings=32768)
    tensors = {name.removeprefix("model."): x for name, x in load_file(folder / "model.safetensors").items()}
    config = json.loads((folder / "config.json").read_text())
    del config["sliding_window"], config["rope_parameters"]
    save_checkpoint(folder, tensors, config | {"rope_theta": 5e4, "rope_scaling": {"type": "linear", "factor": 2.0}})
    model, warnings = pack(folder)
    assert model.setting("context_length") == 4096 and "sliding window of 4096" in warnings


def test_added_tokens_known_only_to_tokenizer_json_and_many_ends_of_turn(tmp_path):
    tiny_model(folder := tmp_path / "in", vocab_size=TOKENS + 5)
    ends = [f"<end{index}>" for index in range(4)]
    resaved(folder, ["<think>"], [*ends, "<beyond>"], add_eos_token=True)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, *range(TOKENS + 1, TOKENS + 5)]}))
    templates = [
        {"name": "tools", "template": "T"},
        {"name": "default", "template": "{{ unk_token }}{{ messages[0].content }}"},
    ]
    edit_json(folder / "tokenizer_config.json", chat_template=templates)
    (folder / "tokenizer_config.json").write_text((folder / "tokenizer_config.json").read_text(), "utf-16")
    model, warnings = pack(folder)
    assert (
        llama_tokens(model, "<think><end3>") == [TOKENS, TOKENS + 4]
        and "no rows for the added tokens '<beyond>'" in warnings
    )
    assert model.container.get("tokenizer.ggml.add_eos_token") is False
    assert model.container.get("tokenizer.chat_template.tools") == "T"


def test_a_new_vocabulary_with_llama_3s_rules_under_the_wrong_class(tiny_checkpoint, tmp_path):
    backend = byte_level(folder := changed(tiny_checkpoint, tmp_path / "in"))
    edit_json(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    model, _ = pack(folder)
    assert (
        model.container.get("tokenizer.ggml.pre") == "dbrx"
        and llama_tokens(model, ENGLISH) == backend.encode(ENGLISH).ids
    )
    rules = json.loads(backend.to_str())
    assert pre_tokenizer_name(rules | {"model": {"ignore_merges": True}}) == "llama-bpe"


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"pattern": r"\w+|\W"}, "splits text by rules that llama.cpp does not have"),
        ({"normalizer": tokenizers.normalizers.Lowercase()}, "nothing was written. The file's tokenizer is not the"),
    ],
)
def test_a_tokenizer_that_llama_cpp_cannot_follow(tiny_checkpoint, tmp_path, rules, words):
    byte_level(folder := changed(tiny_checkpoint, tmp_path / "in"), **rules)
    with pytest.raises(TmacError, match=words) as refusal:
        pack(folder)
    assert "tmac-" not in str(refusal.value) and [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_name_strips_spaces_only_for_a_tokenizer_that_does(tiny_checkpoint, tmp_path):
    def stored(folder, name):
        return vocabulary_metadata(Checkpoint(folder), TOKENS + 2, name)["general.name"].value

    folder = changed(tiny_checkpoint, tmp_path / "in")
    resaved(folder, special=["<|endoftext|>", tokenizers.AddedToken("<|user|>", rstrip=True, special=True)])
    assert [stored(folder, name) for name in ("mine", "Phi-3-mini")] == ["mine (phi3)", "Phi-3-mini"]
    assert stored(tiny_checkpoint, "from-Phi-3") == "from-Phi 3"


@pytest.mark.parametrize(
    ("config", "tensors", "words"),
    [
        ({"rope_parameters": {"rope_type": "longrope"}}, {}, "no rope_type longrope for Llama"),
        ({"rope_parameters": YARN | {"beta_fast": 8}}, {}, "YaRN beta_fast is 8"),
        ({"num_hidden_layers": 3}, {}, "num_hidden_layers as 3, and the checkpoint holds 2"),
        ({}, {"model.embed_tokens.weight": np.zeros((49152, 128), "f2")}, "400 tokens and the embedding 49,152 rows"),
        ({}, {"model.embed_tokens.weight": np.zeros((320, 128), "f2")}, "400 tokens and the embedding 320 rows"),
        ({}, {"model.norm.weight": NAN}, "model.norm.weight has values that are NaN"),
        ({}, {"model.layers.0.mlp.down_proj.bias": NAN}, "down_proj.bias has values that are NaN"),
    ],
)
def test_pack_and_inspect_refuse_by_name(tiny_checkpoint, tmp_path, config, tensors, words):
    folder = changed(tiny_checkpoint, tmp_path / "in", config, tensors)
    for act in (lambda: pack(folder), lambda: summarise(str(folder), None)):
        with pytest.raises(TmacError, match=words):
            act()


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.model", "config.json"])
def test_a_git_lfs_pointer(tiny_checkpoint, tmp_path, file):
    folder = changed(tiny_checkpoint, tmp_path / "in")
    for path in (folder / file, tmp_path / "model.gguf"):
        path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 12\n")
    for act in (lambda: pack(folder), lambda: summarise(str(folder), None), lambda: summarise(str(path), None)):
        with pytest.raises(TmacError, match=r"is a Git LFS pointer.*git lfs pull"):
            act()


def test_a_lora_adapter(tiny_checkpoint, tmp_path):
    shutil.copy(tiny_checkpoint / "model.safetensors", tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "owner/base"}')
    assert "is a LoRA adapter" in tmac_error("inspect", tmp_path / "adapter_model.safetensors")
    assert "Merge it into owner/base" in tmac_error("pack", tmp_path, "-o", tmp_path / "out.gguf")
    shutil.copytree(tiny_checkpoint, tmp_path, dirs_exist_ok=True)
    with pytest.raises(TmacError, match="holds a LoRA adapter beside the weights"):
        Checkpoint(tmp_path)
    assert len(Checkpoint(tmp_path / "model.safetensors")) == 14


def test_inspect_finds_nan_in_a_gguf(tiny, tmp_path):
    from tmac_py.formats.model_file import open_model

    info = next(info for info in open_model(tiny).container.tensors if info.name == "token_embd.weight")
    content = bytearray(tiny.read_bytes())
    content[info.offset + 34 : info.offset + 36] = NAN[:1].tobytes()  # the scale of the second Q8_0 block
    (tmp_path / "nan.gguf").write_bytes(content)
    assert "token_embd.weight are infinite or NaN" in tmac("inspect", tmp_path / "nan.gguf").stderr
