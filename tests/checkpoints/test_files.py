"""Finding the weights and the settings, in files as their makers and their users save them."""

import json
import os
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from tests.support.weights import gptq_tensors, random_weight, save_checkpoint
from tmac_py import TmacError, load_checkpoint

NAME = "model.layers.0.mlp.up_proj"
WEIGHT = random_weight(np.random.default_rng(0), 32, 64, 4, 32)
TENSORS = gptq_tensors(NAME, WEIGHT)
SETTINGS = {"bits": 4, "sym": False, "checkpoint_format": "gptq_v2"}
TEXT = json.dumps(SETTINGS, indent=1)


def save(path, tensors=TENSORS, **options):
    if path.suffix == ".safetensors":
        save_file(tensors, path)
    else:
        torch.save({name: torch.from_numpy(value) for name, value in tensors.items()}, path, **options)


def is_read(path):
    return np.array_equal(load_checkpoint(path)[NAME].dequantize(), WEIGHT.dequantize())


@pytest.mark.parametrize("suffix", [".safetensors", ".bin", ".pt"])
@pytest.mark.parametrize("base", ["model", "pytorch_model", "gptq_model-4bit-32g", "my own"])
@pytest.mark.parametrize("config", ["quantize_config.json", "quant_config.json", "quantization_config.json"])
def test_every_name_and_kind_of_file(tmp_path, suffix, base, config):
    (tmp_path / config).write_text(TEXT)
    (tmp_path / "training_args.bin").write_text("no weights")
    save(tmp_path / f"{base}{suffix}")
    assert is_read(tmp_path) and is_read(tmp_path / f"{base}{suffix}")


def test_sharded_old_pickles_in_bfloat16(tmp_path):
    (tmp_path / "quantize_config.json").write_text(TEXT)
    halves = torch.from_numpy(TENSORS[f"{NAME}.scales"]).bfloat16()
    torch.save({f"{NAME}.scales": halves}, tmp_path / "pytorch_model-00001-of-00002.bin")
    with pytest.raises(TmacError, match=r"00002-of-00002\.bin is missing"):
        load_checkpoint(tmp_path)
    rest = {name: value for name, value in TENSORS.items() if "scales" not in name}
    save(tmp_path / "pytorch_model-00002-of-00002.bin", rest, _use_new_zipfile_serialization=False)
    np.testing.assert_allclose(load_checkpoint(tmp_path)[NAME].dequantize(), WEIGHT.dequantize(), rtol=2**-8)


def test_the_quantized_file_wins_over_the_float_one_and_a_tie_is_named(tmp_path):
    (tmp_path / "quantize_config.json").write_text(TEXT)
    save(tmp_path / "model.safetensors", {f"{NAME}.weight": WEIGHT.dequantize()})
    save(tmp_path / "gptq_model-4bit-32g.bin")
    assert is_read(tmp_path)
    save(tmp_path / "gptq_model-4bit-128g.bin", {})
    with pytest.raises(TmacError, match="several sets of weights"):
        load_checkpoint(tmp_path)
    (tmp_path / "quantize_config.json").write_text(
        json.dumps(SETTINGS | {"model_file_base_name": "gptq_model-4bit-32g"})
    )
    assert is_read(tmp_path)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_runs_no_code_and_a_cut_one_is_named(tmp_path):
    torch.save({"x": MakesAFolder(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(TmacError, match="could run its author's code"):
        load_checkpoint(tmp_path)
    assert not (tmp_path / "ran").exists()
    save(tmp_path / "model.pt")
    os.truncate(tmp_path / "model.pt", 900)
    with pytest.raises(TmacError, match="is truncated"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-le"),
        TEXT.replace("checkpoint_format", "Checkpoint_Format ").replace("gptq_v2", " GPTQ_V2").encode(),
    ],
    ids=["crlf", "bom", "utf-16", "utf-16 without a bom", "case and spaces"],
)
def test_json_as_people_save_it(tmp_path, content):
    save(tmp_path / "model.safetensors")
    (tmp_path / "quantize_config.json").write_bytes(content)
    assert is_read(tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEXT.replace("4,", "4, // why"), "in line 2, before '// why'"),
        (TEXT.replace('2"', '2",'), "in line 5, before '}'.*commas after a last item"),
        (TEXT.replace('"', "'"), "double quotes in line 2, before \"'bits"),
        (TEXT[:-2], "in line 4, at its end"),
        (TEXT.replace("4,", '4, "sym": true,'), "gives sym a second, different value"),
        ("[" * 100000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_json_that_is_wrong_is_named(tmp_path, text, words):
    save(tmp_path / "model.safetensors")
    (tmp_path / "quantize_config.json").write_text(text)
    with pytest.raises(TmacError, match=words):
        load_checkpoint(tmp_path)


SHAPES = st.lists(st.sampled_from([0, 1, 2, 3, 4, 8, 32, 64]), max_size=3).map(tuple)
VALUES = st.sampled_from([None, -1, 0, 3, 32, True, "gptq", "bitnet", [], {"(": 1}, {".*": {"sym": True}}, 1e99])


@settings(max_examples=400)
@given(
    st.dictionaries(
        st.sampled_from([*TENSORS, f"{NAME}.weight"]),
        st.tuples(SHAPES, st.sampled_from(["i4", "f2", "u1"])),
        max_size=3,
    ),
    st.none() | st.dictionaries(st.sampled_from([*SETTINGS, "group_size", "dynamic", "meta", "quant_method"]), VALUES),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_any_shapes_and_settings_load_or_are_refused_by_name(tmp_path_factory, changes, described):
    tensors = TENSORS | {name: np.ones(*form) for name, form in changes.items()}
    folder = save_checkpoint(tmp_path_factory.getbasetemp() / "fuzzed", tensors, {"quantization_config": described})
    with suppress(TmacError):
        checkpoint = load_checkpoint(folder)
        info = checkpoint.info(NAME)
        assert checkpoint[NAME].dequantize().shape == (info.rows, info.cols)
