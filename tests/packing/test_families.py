"""Architectures of which tmac has no knowledge of its own, against transformers' own loading of the same weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from tests.support.families import WRAPPERS, float_model, gptq_model
from tests.support.logits import mean_kl, predictions
from tests.support.models import ENGLISH
from tests.support.packing import changed, pack
from tests.support.stock import all_on_tmac, as_float16, assert_agrees, quantized, short_predictions
from tests.support.weights import gptq_tensors, trained_weight
from tmac_py import TmacError, from_pretrained
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.devices.local import Host
from tmac_py.export.export import export
from tmac_py.formats.model_file import open_gguf, open_model
from tmac_py.witness import recording
from tmac_py.witness.from_conversion import witness_for
from tmac_py.witness.record import Witness
from tmac_py.witness.replay import replay
from tmac_py.witness.stock_gguf import check_stock_file
from tmac_py.witness.verdict import judge

pytestmark = pytest.mark.slow

# How many INT_N tensors each has, and the stock type that it is also tried in.
FROM_GPTQ = {
    "gemma3": (42, "Q4_0"),
    "gemma4_text": (28, "Q4_0"),
    "qwen3_5": (25, "Q2_0"),
    "lfm2": (12, "Q4_0"),
    "smollm3": (28, "Q2_0"),
    "granite": (14, "Q2_0"),
    "qwen3_moe": (14, "Q4_0"),
}


def assert_agrees_with(source, path):
    """Returns the log."""
    tokens, found, log = predictions(Host(), path, ENGLISH[:2000], window=64, windows=1)
    with torch.no_grad():
        expected = source(input_ids=torch.from_numpy(tokens).long()).logits.log_softmax(-1).numpy()[:, 32:-1]
    assert mean_kl(expected, np.roll(found, 1, axis=1)) > 0.1
    assert_agrees(expected, found, has_experts=hasattr(source.config, "num_experts_per_tok"))
    return log


@pytest.mark.parametrize("family", FROM_GPTQ)
def test_packs_from_gptq_and_runs_as_a_stock_file(family, tmp_path):
    (count, kind), source = FROM_GPTQ[family], gptq_model(tmp_path / "model", family)
    assert any("vis" in name for name in load_file(tmp_path / "model/model.safetensors")) == (family in WRAPPERS)
    model, _ = pack(tmp_path / "model", embedding_type="f16", output_type="f16")
    log = assert_agrees_with(source, model.path)
    assert f"{count} of {count} INT_N tensors are on the lookup-table kernels" in log

    _, log = short_predictions(stock := quantized(as_float16(model), kind), environment=all_on_tmac(tmp_path))
    assert f"{kind} tensors are on the lookup-table kernels" in log and f"{kind} tensors stay" not in log
    assert "logits agree" in check_stock_file(Host(), open_gguf(stock), None)


@pytest.mark.parametrize(("family", "count"), [("granitemoe", 14), ("gpt2", 8)], ids=["stacked experts", "transposed"])
def test_packs_from_floats(family, count, tmp_path, monkeypatch):
    """Here every weight is loaded only while its module runs, as a real model's are."""
    monkeypatch.setattr(recording, "_KEPT_WEIGHTS", 4096)
    source = float_model(tmp_path / "model", family, on_grid=True).from_pretrained(
        tmp_path / "model", dtype=torch.float32
    )
    model, _ = pack(tmp_path / "model", bits=4)
    assert f"{count} of {count} INT_N" in assert_agrees_with(source.eval(), model.path)
    assert witness_for(model, Checkpoint(tmp_path / "model")) == Witness.stored_in(model.container)


def test_columns_that_the_converter_moves_keep_their_groups_if_they_can(tmp_path):
    """Qwen3.5's heads of values change places. With the groups of 64 above, those of 32 get a column map."""
    gptq_model(tmp_path / "model", "qwen3_5_text", group_size=32)
    assert not pack(tmp_path / "model")[0].layouts["blk.0.ssm_out.weight"].inputs


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixtral") / "model"
    return folder, gptq_model(folder, "mixtral", bits=2, sym=True)


def test_experts_export_exactly_to_q2_0(mixtral, tmp_path):
    folder, source = mixtral
    model, _ = pack(folder, embedding_type="f16", output_type="f16")
    assert model.container.get("tmac.format_version") == 2
    choices = export(model, tmp_path / "stock.gguf", is_exact=True).values()
    assert {(choice.type_name, choice.nmse) for choice in choices} == {("Q2_0", 0)}
    assert "14 of 14 Q2_0" in assert_agrees_with(source, tmp_path / "stock.gguf")
    with pytest.raises(TmacError, match="packs and runs but does not load in torch"):
        from_pretrained(folder)


def test_experts_of_different_widths_are_stored_as_floats_with_a_warning(mixtral, tmp_path, monkeypatch):
    monkeypatch.setattr("tmac_py.convert.from_checkpoint._NEGLIGIBLE_WEIGHTS", 0)
    name, weight = (
        "model.layers.1.block_sparse_moe.experts.2.w1",
        trained_weight(np.random.default_rng(0), 256, 128, 4, 64),
    )
    settings = json.loads((mixtral[0] / "config.json").read_text())["quantization_config"]
    config = {"quantization_config": settings | {"dynamic": {name: {"bits": 4}}}}
    model, said = pack(changed(mixtral[0], tmp_path / "model", config, gptq_tensors(name, weight)))
    assert len(model.layouts) == 13 and "such as blk.1.ffn_gate_exps.weight" in said


def test_the_check_sees_two_experts_change_places(mixtral, tmp_path, monkeypatch):
    from tmac_py.convert import assembly

    in_order = assembly._by_expert
    monkeypatch.setattr(assembly, "_by_expert", lambda place: (x := list(in_order(place)))[1::-1] + x[2:])
    with pytest.raises(TmacError, match="did not convert faithfully"):
        pack(changed(mixtral[0], tmp_path / "model"))


def test_a_few_tokens_that_change_experts_do_not_loosen_the_check_of_the_rest(mixtral, tmp_path):
    model, _ = pack(changed(mixtral[0], tmp_path / "model"))
    witness = replace(Witness.stored_in(model.container), noise=1.0)
    content, info = bytearray(model.path.read_bytes()), next(x for x in model.container.tensors if x.role == "attn_v")
    spec = model.layouts[info.name].spec
    np.frombuffer(content, "<f4", spec.float_count, info.offset + spec.code_bytes)[:] *= 1.1
    model.path.write_bytes(content)
    with pytest.raises(TmacError, match="median KL"):
        judge(model, witness, replay(Host(), model, witness, None))


def test_version_2_files_still_agree_with_their_witness():
    model = open_model(Path(__file__).parents[1] / "intn/version-2.gguf")
    witness = Witness.stored_in(model.container)
    assert any(info.experts == 4 for info in model.container.tensors if info.name in model.layouts)
    assert judge(model, witness, replay(Host(), model, witness, None)).kl < 1e-5
