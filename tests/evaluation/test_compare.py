"""Any GGUF's score, and the comparison of files."""

import json
import re
import shutil
import warnings
from dataclasses import astuple, replace

import pytest
import torch
from gguf import GGUFValue, GGUFValueType
from safetensors.torch import load_file, save_file

from tests.support import tmac, tmac_error
from tests.support.families import float_model, gptq_model
from tests.support.models import ENGLISH
from tests.support.packing import pack
from tests.support.quantizing import normal, run, score
from tests.support.stock import all_on_tmac, as_float16, quantized, short_predictions
from tmac_py import TmacError, research
from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.devices.local import Host
from tmac_py.evaluation import evaluate, shared_reference
from tmac_py.formats.container import write_model
from tmac_py.formats.model_file import open_gguf
from tmac_py.llama_run.llama_quantize import float16_file
from tmac_py.llama_run.memory_footprint import weight_bytes
from tmac_py.model.argument import identify
from tmac_py.nn.blocks import LOGITS_AT_ONCE
from tmac_py.values.tuning import OURS, OWNER_KEY, Tuning
from tmac_py.workflows.comparison import compare_files
from tmac_py.workflows.comparison_run import Settings

SMALL = {"context": 64, "windows": 32, "calibration_windows": 4, "rounds": 1}


@pytest.fixture(scope="module")
def comparison(trained, tmp_path_factory):
    folder, text = run(trained, tmp_path_factory.mktemp("ours") / "out", method="rtn"), trained / "text.txt"
    return folder, research.compare(trained, text, {"$x^$": folder}, calibration=text, types=["q4_0", "Q8_0"], **SMALL)


def test_each_row_is_that_files_own_score_and_size(trained, comparison):
    folder, found = comparison
    ours, q4_0, q8_0 = rows = found.records()
    assert [(row["label"], row["runtime"], row["made_by"]) for row in rows] == [
        ("$x^$", "tmac", "tmac"),
        ("Q4_0", "llama.cpp", "llama-quantize"),
        ("Q8_0", "llama.cpp", "llama-quantize"),
    ]
    assert ours["kl_divergence"] == pytest.approx(score(trained, folder).total.kl_divergence, rel=0.05)
    assert ours["kl_divergence"] > q4_0["kl_divergence"] > q8_0["kl_divergence"] > 0
    assert all(row["size_mib"] * 2**20 == row["file"].stat().st_size and row["tokens_per_second"] > 0 for row in rows)
    assert open_gguf(q4_0["file"]).container.get("quantize.imatrix.chunks_count") == 4


def test_every_point_is_labelled_and_no_label_covers_another(comparison):
    rows = [row | {"label": f"{row['label']} {x}"} for row in comparison[1].rows for x in "ab"]
    for axes in research.Comparison(rows=rows, float_perplexity=1, threads=1).plot().axes:
        labels = [text for text in axes.texts if text.get_text()]
        assert [(x.get_text(), x.xy[1]) for x in labels] == [(x["label"], max(x["kl_divergence"], 1e-5)) for x in rows]
        boxes = [label.get_window_extent() for label in labels]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def compared(trained, files, base=None, **choices):
    settings = Settings(text=trained / "text.txt", **{"context": 64, "windows": 5, "rounds": 0} | choices)
    return compare_files(list(map(identify, files)), base and identify(base), settings)


def files_of(comparison):
    """All three, so that no other program need be linked."""
    return [row["file"] for row in comparison[1].rows]


def test_the_command_with_no_base(trained, comparison, tmp_path):
    (ours, q4_0, q8_0), text = map(open_gguf, files_of(comparison)), trained / "text.txt"
    for folder in "ab":
        (tmp_path / folder).mkdir()
    marked = q4_0.container.metadata | {"general.quantized_by": GGUFValue("tmac", GGUFValueType.STRING)}
    write_model(tmp_path / "a/m.gguf", marked, list(map(q4_0.unchanged, q4_0.container.tensors)), "")
    for name, file in {"b/m.gguf": q4_0, "$x^$.gguf": ours, "q8.gguf": q8_0}.items():
        shutil.copy(file.path, tmp_path / name)
    files = "a/m.gguf", "b/m.gguf", "$x^$.gguf", "q8.gguf", "b/../q8.gguf"
    options = "--text", text, "--context", 64, "--windows", 4, "--rounds", 1, "-t", 1, "--plot", "p.svg", "--json"
    done = tmac("compare", *files, *options, cwd=tmp_path)
    found = research.Comparison(**json.loads(done.stdout))
    makers = ["tmac", "llama-quantize", "tmac", "llama-quantize"]
    assert [(row["label"], row["made_by"]) for row in found.rows] == list(zip(files, makers, strict=False))
    assert "b/../q8.gguf is given twice" in done.stderr
    first, same, worse, largest = (row["kl_divergence"] for row in found.rows)
    assert worse > first == same > 0 and largest is None
    assert all(row["prompt_tokens_per_second"] > 0 < row["tokens_per_second"] for row in found.rows)
    assert "The reference is q8.gguf, the largest" in str(found) and "quantized itself" in str(found)
    assert all(x in (tmp_path / "p.svg").read_text() for x in ("$x^$.gguf", "Made by llama-quantize", "Prefill"))


def test_stock_files_are_scored_on_the_kernels_that_the_kcfg_chooses(trained, comparison, tmp_path):
    files, found = [comparison[0], *files_of(comparison)[1:]], {}
    for owner in ("tmac", "ggml"):
        (kcfg := tmp_path / f"{owner}.ini").write_text(f"[tmac]\nkernels = {owner}\n")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found[owner] = compared(trained, files, kcfg=kcfg)
        assert sum("decodes on ggml's kernels" in str(x.message) for x in caught) == 2 * (owner == "ggml")
    on_ggml = score(trained, files[2], base=trained, windows=5).total.kl_divergence
    ours, theirs = (x.rows[2]["kl_divergence"] for x in found.values())
    assert ours != theirs == pytest.approx(on_ggml)
    table = str(found["tmac"])
    assert "that `tmac quantize` recorded" in table and "Nothing was timed" in table and "tokens/s" not in table
    assert len(found["tmac"].plot().axes) == 1
    with pytest.raises(TmacError, match="Give some of size_mib, memory_mib"):
        found["tmac"].plot(["tokens_per_second"])


def test_the_reference_is_held_in_parts_with_the_same_result():
    windows = torch.randint(50, (5, 200), generator=torch.Generator().manual_seed(0))

    def predictor(seed):
        table = normal(50, 50, seed=seed).log_softmax(-1)
        return lambda own: (part for window in own for part in table[window[:-1]].split(LOGITS_AT_ONCE))

    perplexities, divergences = evaluate.score({"a": predictor(0)(windows), "b": predictor(1)(windows)}, windows)
    own, found = shared_reference.score_against(predictor(0)(windows), {"b": predictor(1)}, windows, at_once=2)
    assert own == pytest.approx(perplexities["a"])
    assert astuple(found["b"]) == pytest.approx((*astuple(divergences["a", "b"]), perplexities["b"]))


def test_on_another_machine_it_says_where_quality_was_measured(sshd, trained, comparison):
    sshd()
    found = compared(trained, files_of(comparison), trained, device="ssh:board", rounds=1, threads=1)
    assert "and not on ssh:board" in str(found) and all(row["tokens_per_second"] > 0 for row in found.rows)


def test_a_file_that_cannot_fit_the_phone_is_scored_and_not_timed(phone, trained, comparison):
    phone.machine.set_memory(available=16 << 20, total=32 << 20)
    with pytest.warns(UserWarning, match="is not timed. The model needs"):
        found = compared(trained, files_of(comparison), trained, device="android", rounds=1)
    assert all(row["kl_divergence"] > 0 and row["tokens_per_second"] is None for row in found.rows)


def test_emulated_speeds_are_marked_in_the_plot(comparison):
    labels = [axes.get_xlabel() for axes in replace(comparison[1], emulated=True, reference="$x^$").plot().axes]
    assert ["no measure of speed" in label for label in labels] == [False, True, True]


def float_gguf(folder, family, **changes):
    float_model(folder, family, **changes)
    return as_float16(pack(folder, bits=4, no_check=True, output_type="f16", embedding_type="f16")[0])


@pytest.mark.parametrize("family", ["granitemoe", "gpt2"])
def test_a_float_gguf_as_the_base(trained, tmp_path, monkeypatch, family):
    floats, text = float_gguf(tmp_path / "model", family), trained / "text.txt"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shared_reference, "_MOST_HELD_BYTES", 1 << 18)  # two windows at a time
    choices = SMALL | {"calibration": text, "types": ["Q4_0", "Q8_0"], "windows": 5, "rounds": 0}
    q4_0, q8_0 = research.compare(floats.name, text, **choices).rows
    assert open_gguf(q4_0["file"]).container.get("general.architecture") == family
    assert q4_0["kl_divergence"] > q8_0["kl_divergence"] > 0 and q4_0["weights_mib"] < q8_0["weights_mib"]


def test_memory_counts_shared_and_sliding_caches_as_llama_cpp_holds_them(trained, tmp_path):
    floats = float_gguf(tmp_path / "model", "gemma4_text", max_position_embeddings=1 << 16)
    files = [quantized(floats, x) for x in ("Q4_0", "Q8_0")]
    row = compared(trained, files, ctx_size=1 << 15, windows=1).rows[0]
    # Of four blocks, two share the others' caches, and one looks back only 16 tokens.
    assert row["cache_mib"] == 2**15 * 2 * 2 * 64 * 2 / 2**20  # tokens, keys and values, heads, columns, bytes
    assert row["memory_mib"] == row["weights_mib"] + row["cache_mib"]


def test_weights_are_counted_as_llama_cpp_allocates_them(tmp_path):
    floats = float_gguf(tmp_path / "model", "llama", hidden_size=512, intermediate_size=4096, num_hidden_layers=1)
    file = open_gguf(quantized(floats, "Q4_K"))
    _, log = short_predictions(file.path, flags=["-v"], environment=all_on_tmac(tmp_path))
    held = float(re.findall(r"CPU_TMAC model buffer size = +([\d.]+) MiB", log)[-1])
    counted = weight_bytes(file, Host().description, Tuning(owners=((OWNER_KEY, OURS),)))
    assert counted / 2**20 == pytest.approx(held, rel=0.012) != file.memory_bytes(0) / 2**20


def test_stored_attention_masks_do_not_stop_the_converter(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "masked")
    weights = load_file(trained / "model.safetensors") | {"model.layers.0.attn.bias": torch.ones(1, 1, 8, 8)}
    save_file(weights, tmp_path / "masked/model.safetensors")
    plain, masked = (open_gguf(float16_file(Checkpoint(x))) for x in (trained, tmp_path / "masked"))
    assert {x.name: plain.read(x).tobytes() for x in plain.container.tensors} == {
        x.name: masked.read(x).tobytes() for x in masked.container.tensors
    }


def test_files_of_other_models_are_refused(trained, comparison, tiny, tmp_path):
    file = open_gguf(files_of(comparison)[1])
    tokens = file.container.metadata["tokenizer.ggml.tokens"]
    metadata = file.container.metadata | {"tokenizer.ggml.tokens": replace(tokens, value=tokens.value[::-1])}
    write_model(other := tmp_path / "other.gguf", metadata, list(map(file.unchanged, file.container.tensors)), "")
    with pytest.raises(InputError, match=r"other\.gguf and model have different vocabularies"):
        compared(trained, [file.path, other], trained)
    with pytest.raises(InputError, match=r"tiny\.gguf is of another model"):
        compared(trained, [file.path, tiny])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--text", "absent.txt"], "absent.txt is missing"),
        (["--plot", "absent/p.png"], "absent is not a folder"),
        (["--plot", "p.txt"], "names no kind of picture"),
    ],
)
def test_bad_paths_are_refused_before_any_file_is_read(trained, tmp_path, options, words):
    assert words in tmac_error("compare", "absent.gguf", "--text", trained / "text.txt", *options, cwd=tmp_path)


def test_the_command_scores_stock_files(trained, comparison, tmp_path):
    floats, row = float16_file(Checkpoint(trained)), comparison[1].rows[1]
    assert score(trained, floats, base=trained).total.kl_divergence < 1e-5
    assert score(trained, floats).perplexity == pytest.approx(comparison[1].float_perplexity, rel=0.02)
    arguments = "--text", trained / "text.txt", "--context", 64
    found = json.loads(tmac("eval", row["file"], "--base", trained, *arguments, "--json").stdout)
    assert found["total"]["kl_divergence"] == pytest.approx(row["kl_divergence"], rel=0.1)
    assert "own kernels" in found["ran_on"]
    assert score(trained, row["file"], base=floats).total.kl_divergence == pytest.approx(row["kl_divergence"], rel=0.1)
    (tmp_path / "cut.gguf").write_bytes(floats.read_bytes()[:-100])
    assert "truncated" in tmac_error("eval", tmp_path / "cut.gguf", *arguments)


def test_int_n_that_torch_cannot_read_runs_in_llama_cpp(tmp_path):
    source = gptq_model(tmp_path / "model", "granite")
    (tmp_path / "text.txt").write_text(ENGLISH)
    found = score(
        tmp_path, pack(tmp_path / "model", embedding_type="f16", output_type="f16")[0].path, base=source, windows=2
    )
    assert 0 < found.total.kl_divergence < 0.01 and "generated kernels" in found.ran_on


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"calibration": None}, "need an importance matrix"),
        ({"types": []}, "nothing to compare"),
        ({"types": ["--help"]}, "is no type"),
        ({"types": ["Q9"]}, "Quantizing to Q9 failed"),
        ({"models": ["w2"]}, "no labels"),
        ({"rounds": -1}, "rounds is -1"),
        ({"rounds": 0, "device": "android"}, "Only the timing runs on the device"),
    ],
)
def test_bad_choices(trained, options, cause):
    with pytest.raises(TmacError, match=cause):
        research.compare(trained, trained / "text.txt", **{"calibration": trained / "text.txt"} | SMALL | options)
