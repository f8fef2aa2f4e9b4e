"""Faults of conversion, planted in a file and in the packer. `tmac validate` must name each one's own cause."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType

from tests.support import tmac, tmac_error
from tests.support.logits import rewritten
from tests.support.models import tiny_model
from tests.support.packing import changed, damaged, edit_json, pack
from tmac_py import QuantizedWeight, TmacError
from tmac_py.checkpoints.gptq import Gptq
from tmac_py.convert import nearest
from tmac_py.convert.options import PackOptions
from tmac_py.formats.model_file import WITNESS_KEY as KEY
from tmac_py.formats.model_file import open_model
from tmac_py.model.argument import identify
from tmac_py.packing import pack as packing
from tmac_py.packing.runnable import runnable_model
from tmac_py.validation.settings import Settings
from tmac_py.validation.validate import validate
from tmac_py.witness.record import Witness

WEIGHTS = {
    "zero-points": ("blk.1.attn_v", {"zero_points": 1}, "the zero points of blk.1.attn_v.weight are one too high"),
    "scales": ("ffn_down", {"scale": 1.1}, "ffn_down.weight.* are 1.1 times the checkpoint's"),
}


def fault_of(model, tmp_path, device="host", **settings):
    report = validate(Settings(model=str(model), device=device, tokens=4, output=tmp_path / "report", **settings))
    assert not report.passed, report
    return report.fault


def assert_fails_everywhere(model, tmp_path, kind, words, **settings):
    for device in ("host", "android"):
        fault = fault_of(model, tmp_path, device, **settings)
        assert fault.kind == kind and re.search(words, fault.cause), fault


def without_witness(path, output):
    return rewritten(path, output, metadata=lambda fields: {key: x for key, x in fields.items() if key != KEY})


@pytest.mark.parametrize("kind", WEIGHTS)
def test_in_the_file(tiny, phone, tmp_path, kind):
    ending, change, words = WEIGHTS[kind]
    assert_fails_everywhere(damaged(tiny, tmp_path / "model.gguf", ending, **change), tmp_path, kind, words)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_in_the_packers_reader(tiny_checkpoint, phone, tmp_path, monkeypatch, kind):
    load, accept, refused = Gptq.load, packing.accept_file, tmp_path / "refused.gguf"

    def misread(self, module):
        weight = load(self, module)
        shift = kind == "zero-points" and module.endswith("1.self_attn.v_proj")
        factor = 1.1 if kind == "scales" and module.endswith("down_proj") else 1
        return QuantizedWeight(weight.codes, weight.scales.astype("f4") * factor, weight.zero_points + shift, 2)

    monkeypatch.setattr(Gptq, "load", misread)
    monkeypatch.setattr(packing, "accept_file", lambda *given: shutil.copy(given[-1], refused) and accept(*given))
    with pytest.raises(TmacError, match=WEIGHTS[kind][2]):
        pack(folder := changed(tiny_checkpoint, tmp_path / "in"))
    assert not (tmp_path / "in.gguf").exists()
    unchecked = without_witness(refused, tmp_path / "unchecked.gguf")
    assert_fails_everywhere(unchecked, tmp_path, kind, WEIGHTS[kind][2], source=folder)


def test_in_the_rounding(trained, tmp_path, monkeypatch):
    rounding = nearest.round_to_nearest

    def too_large(*given):
        weight = rounding(*given)
        return QuantizedWeight(weight.codes, weight.scales * 1.1, weight.zero_points, weight.bits)

    monkeypatch.setattr(nearest, "round_to_nearest", too_large)
    with pytest.raises(TmacError, match="rounded far from its float weights"):
        pack(shutil.copytree(trained, tmp_path / "in"), bits=4)


def test_the_wrong_gptq_version(phone, tmp_path):
    tiny_model(folder := tmp_path / "in", bits=4, group_size=32, v1=True)
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    edit_json(folder / "config.json", quantization_config=settings | {"checkpoint_format": "gptq_v2"})
    assert "a whole step off centre" in tmac_error("pack", folder, "-o", tmp_path / "model.gguf")
    assert "a whole step off centre" in tmac_error("inspect", folder)
    assert_fails_everywhere(folder, tmp_path, "zero-points", "names the wrong version")


def reversed_scores(fields):
    scores = fields["tokenizer.ggml.scores"]
    return fields | {"tokenizer.ggml.scores": replace(scores, value=[-x for x in scores.value])}


def with_witness(fields, **changes):
    return fields | {KEY: replace(fields[KEY], value=json.dumps(json.loads(fields[KEY].value) | changes))}


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (reversed_scores, "wrong-tokens", "in English, from token"),
        (
            lambda x: x | {"tokenizer.ggml.add_bos_token": GGUFValue(False, GGUFValueType.BOOL)},
            "wrong-tokens",
            "token 1",
        ),
        (lambda x: with_witness(x, end_tokens=[2, 300]), "end-of-turn", "does not stop at"),
        (lambda x: with_witness(x, chat="[INST]"), "chat-template", "[INST]"),
        (lambda x: x | {"llama.rope.freq_base": GGUFValue(5e5, GGUFValueType.FLOAT32)}, "wrong-logits", "a setting"),
        (lambda x: with_witness(x, version=2), "source", "has version 2"),
        (lambda x: with_witness(x, probes=3), "source", "is damaged"),
    ],
)
def test_in_the_metadata(tiny, tmp_path, change, kind, words):
    fault = fault_of(rewritten(tiny, tmp_path / "model.gguf", metadata=change), tmp_path)
    assert (fault.name, fault.kind) == ("source", kind) and words in fault.cause, fault


@pytest.mark.slow
def test_an_older_file_is_reported_as_unchecked_until_its_source_is_given(tiny, tiny_checkpoint, tmp_path):
    old = without_witness(tiny, tmp_path / "old.gguf")
    text = tmac("validate", old, "-o", tmp_path).stdout
    assert "source   NOT CHECKED" in text and "--source" in text and "<skipped" in (tmp_path / "junit.xml").read_text()
    assert "agree with transformers" in tmac("validate", old, "--source", tiny_checkpoint, "-o", tmp_path).stdout
    assert "--source takes the checkpoint" in tmac_error("validate", old, "--source", tiny)


def test_no_check_stores_no_witness(tiny, tiny_checkpoint, tmp_path):
    unchecked, _ = pack(changed(tiny_checkpoint, tmp_path / "in"), no_check=True)
    assert Witness.stored_in(unchecked.container) is None and Witness.stored_in(open_model(tiny).container)


def test_a_stored_witness_of_version_1_still_judges(tmp_path):
    stored = Path(__file__).with_name("version-1.gguf")
    report = validate(Settings(model=str(stored), tokens=4, output=tmp_path))
    assert report.passed and "agree with transformers" in report.checks[-1].detail, report
    assert fault_of(damaged(stored, tmp_path / "model.gguf", "ffn_down", scale=1.1), tmp_path).kind == "scales"


@pytest.mark.slow
def test_the_source_of_a_file_whose_ends_an_earlier_release_rounded(tmp_path):
    """Release b04f2b5 packed it, with a plainer Q6_K than today's."""
    folder = shutil.copytree(Path(__file__).with_name("q6_k-b04f2b5"), tmp_path / "stored")
    stored, source = folder / "model.gguf", folder / "source"
    model, today = open_model(stored), pack(source, no_check=True)[0]
    (info,), (rounded_again,) = ([x for x in y.container.tensors if x.role == "token_embd"] for y in (model, today))
    assert model.type_name(info) == "Q6_K" and model.read(info).tobytes() != today.read(rounded_again).tobytes()
    assert "agree with transformers" in tmac("validate", stored, "--source", source, "-o", tmp_path, "-n", 2).stdout

    content = bytearray(stored.read_bytes())
    np.frombuffer(content, "<f2", model.nbytes(info) // 2, info.offset)[104::105] *= 1.1  # its scales
    (tmp_path / "scaled.gguf").write_bytes(content)
    assert "lies far from the checkpoint's floats" in fault_of(tmp_path / "scaled.gguf", tmp_path, source=source).cause


@pytest.mark.parametrize("kind", WEIGHTS)
def test_the_real_4_bit_model(hub_model, tmp_path, kind):
    (ending, change, words), model = WEIGHTS[kind], runnable_model(identify(hub_model), None, PackOptions(bits=4)).path
    fault = fault_of(damaged(model, tmp_path / "model.gguf", ending, **change), tmp_path)
    assert fault.kind == kind and re.search(words, fault.cause), fault
