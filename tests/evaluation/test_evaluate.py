import json
import math
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import shared, tmac, tmac_error
from tests.support.models import ENGLISH
from tmac_py import TmacError, from_pretrained, load_checkpoint
from tmac_py.reference import Tables
from tmac_py.research import evaluate, quantize


@pytest.fixture(scope="module")
def quantized(trained, tmp_path_factory):
    return quantize(trained, tmp_path_factory.mktemp("rtn") / "out", method="rtn", bits=2).folder


def score(model, trained, **options):
    return evaluate(model, trained / "text.txt", **{"windows": 6, "context": 64} | options)


@torch.no_grad()
def test_every_figure_is_what_whole_models_give(trained, quantized):
    tokens = torch.tensor(AutoTokenizer.from_pretrained(trained)(ENGLISH, add_special_tokens=False).input_ids)
    windows = tokens[: 6 * 64].view(6, 64).index_fill(1, torch.tensor(0), 1)
    exact, rounded = (AutoModelForCausalLM.from_pretrained(trained, dtype=torch.float32) for _ in range(2))
    for name, weight in load_checkpoint(quantized).items():
        rounded.get_submodule(name).weight.copy_(torch.from_numpy(weight.dequantize()))
    outputs = [model(windows, labels=windows) for model in (exact, rounded, from_pretrained(quantized))]
    logs, result = [output.logits[:, :-1].log_softmax(-1) for output in outputs], score(quantized, trained)
    found = result.float_perplexity, result.dequantized_perplexity, result.perplexity
    assert found == pytest.approx([math.exp(output.loss) for output in outputs], rel=1e-4)
    for divergence, p, q in ((result.quantization, 0, 1), (result.kernels, 1, 2), (result.total, 0, 2)):
        kl = torch.nn.functional.kl_div(logs[q], logs[p], reduction="sum", log_target=True) / (6 * 63)
        assert divergence.kl_divergence == pytest.approx(float(kl), rel=0.01)
        assert divergence.top1_agreement == pytest.approx(
            float((logs[p].argmax(-1) == logs[q].argmax(-1)).double().mean())
        )
    assert 0 < 100 * result.kernels.kl_divergence < result.quantization.kl_divergence
    assert list(result.to_frame()["error_of"]) == ["quantization", "kernels", "total"]
    assert score(trained, trained).perplexity == result.float_perplexity


def test_table_experiments_move_only_the_kernels_error(trained, quantized):
    kinds = [Tables(bits=16), Tables(block_cols=8), Tables(), Tables(fast_aggregation=True), Tables(bits=4)]
    results = [score(quantized, trained, tables=tables) for tables in kinds]
    errors = [result.kernels.kl_divergence for result in results]
    assert errors == sorted(set(errors)) and len({result.quantization for result in results}) == 1
    assert ["reference" in result.ran_on for result in results] == [False, True, False, True, True]


def test_a_packed_file_scores_as_its_checkpoint(trained, quantized, tmp_path):
    tmac("pack", quantized, "-o", tmp_path / "model.gguf")
    expected, alone = score(quantized, trained), score(tmp_path / "model.gguf", trained)
    assert score(tmp_path / "model.gguf", trained, base=trained).perplexity == pytest.approx(
        expected.perplexity, rel=2e-3
    )
    assert alone.perplexity == pytest.approx(expected.perplexity, rel=0.02) and alone.quantization is None


def test_the_command(trained):
    arguments = "eval", trained, "--bits", 3, "--text", trained / "text.txt", "--context", 64, "--windows", 999
    found, expected = json.loads(tmac(*arguments, "--json").stdout), score(trained, trained, bits=3, windows=999)
    assert found["perplexity"] == pytest.approx(expected.perplexity) and found["windows"] == expected.windows < 999
    assert found["quantization"]["kl_divergence"] > found["kernels"]["kl_divergence"] > 0
    assert "--size needs --plan" in tmac_error(*arguments, "--size", 3)
    assert "--bits has no part" in tmac_error(*arguments, "--sensitivity")


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_text_as_other_systems_save_it(trained, tmp_path, encoding, ending):
    text = ENGLISH.replace(". ", ".\n")
    (tmp_path / "plain").write_text(text)
    (tmp_path / "other").write_text(text, encoding, newline=ending)
    assert (
        len({evaluate(trained, tmp_path / name, context=64, windows=4).perplexity for name in ("plain", "other")}) == 1
    )


def test_bad_input_is_named(trained, quantized, tiny_checkpoint, tmp_path):
    (tmp_path / "short").write_text("Too short.")
    (tmp_path / "latin").write_text("Déjà vu, à côté. " * 100, "latin-1")
    for name, cause in (("short", "one window takes 512"), ("latin", "not in UTF-8")):
        with pytest.raises(TmacError, match=cause):
            evaluate(quantized, tmp_path / name)
    for model, options, cause in (
        (tiny_checkpoint, {"base": trained}, "differ in hidden_size"),
        (quantized, {"base": quantized}, "already quantized"),
        (trained, {"tables": Tables(bits=16)}, "uses no tables"),
        (quantized, {"tables": Tables(block_cols=48)}, "do not split into blocks of 48"),
    ):
        with pytest.raises(TmacError, match=cause):
            score(model, trained, **options)


def test_16_bit_tables_mend_a_real_model_that_8_bits_disturb(real_2_bit):
    """AutoRound's checkpoint amplifies any error in its first token, on which every later one attends."""
    checkpoint, text = real_2_bit.with_name("checkpoint"), shared("data/wikitext-2/test.txt")
    narrow, wide = (evaluate(checkpoint, text, windows=1, context=256, tables=Tables(bits=x)) for x in (8, 16))
    assert wide.perplexity == pytest.approx(wide.dequantized_perplexity, rel=0.01) and "needs finer" not in str(wide)
    assert 100 * wide.kernels.kl_divergence < narrow.kernels.kl_divergence < 0.02
    assert "by +2.0%. This model needs finer" in str(replace(wide, perplexity=1.02 * wide.dequantized_perplexity))


def test_a_base_that_has_gone_or_has_fewer_tokens(trained, quantized, tmp_path, capsys):
    folder = shutil.copytree(quantized, tmp_path / "moved")
    for path in folder.glob("*config.json"):
        path.write_text(path.read_text().replace(str(trained), "/gone"))
    tensors = load_file(folder / "model.safetensors")
    embedding = tensors["model.embed_tokens.weight"]
    save_file(
        tensors | {"model.embed_tokens.weight": torch.cat([embedding, embedding[:1]])}, folder / "model.safetensors"
    )
    assert score(folder, trained).quantization is None and "/gone does not exist" in capsys.readouterr().err
    found, expected = score(folder, trained, base=trained), score(quantized, trained)
    assert found.quantization.kl_divergence == pytest.approx(expected.quantization.kl_divergence, rel=0.02)


def test_more_windows_than_memory_holds(trained, quantized, monkeypatch):
    monkeypatch.setattr("tmac_py.nn.blocks.physical_memory", lambda: 100_000)
    with pytest.raises(TmacError, match="Lower --windows"):
        score(quantized, trained)


def test_no_more_text_is_read_than_the_windows_need(trained, tmp_path):
    from tmac_py.checkpoints.checkpoint import Checkpoint
    from tmac_py.nn.tokens import text_windows

    checkpoint, text = Checkpoint(trained), (trained / "text.txt").read_bytes()
    (tmp_path / "long.txt").write_bytes(text * 20 + b"\0")  # which would be refused, if it were reached
    whole = text_windows(checkpoint, trained / "text.txt", 64)
    assert text_windows(checkpoint, tmp_path / "long.txt", 64, 2).equal(whole[:2])
