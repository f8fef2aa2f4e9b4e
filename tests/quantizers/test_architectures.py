"""Dense architectures of which tmac has no knowledge of its own, against transformers' own run of each."""

import pytest
import torch

from tests.support.families import float_model, gptq_model
from tests.support.models import ENGLISH
from tests.support.packing import pack
from tests.support.quantizing import run, score
from tmac_py import TmacError, from_pretrained
from tmac_py.research import Training

pytestmark = pytest.mark.slow

DENSE = ["gemma3", "gemma4_text", "qwen3_5", "lfm2", "smollm3", "granite", "gpt2"]


def saved(folder, family, **options):
    kind = float_model(folder, family, **options)
    (folder / "text.txt").write_text(ENGLISH)
    return kind.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("family", DENSE)
def test_quantizes_and_loads(family, tmp_path):
    theirs, source = saved(tmp_path / "float", family), tmp_path / "float"
    assert score(source, source, base=theirs, windows=2).total.kl_divergence < 1e-6
    options = {"bits": 4, "overrides": {"*": 8}, "windows": 2, "training": Training(end_to_end_steps=1)}
    folder = run(source, tmp_path / "out", method="distill", rotate=family == "qwen3_5", **options)
    assert 0 < score(source, from_pretrained(folder, table_bits=16), base=theirs, windows=2).total.kl_divergence < 0.02
    if family in ("gemma3", "qwen3_5", "gpt2"):  # the checkpoint is written in another form than it was read
        assert pack(folder)[0].layouts


@pytest.mark.parametrize("method", ["gptq", "efficientqat"])
def test_the_other_methods_take_blocks_that_share_their_keys(method, tmp_path):
    saved(source := tmp_path / "float", "gemma4_text")
    options = {"training": Training(end_to_end_steps=1)} if method == "efficientqat" else {}
    folder = run(source, tmp_path / "out", method=method, overrides={"*": 8}, windows=2, **options)
    assert 0 < score(source, folder, windows=2).quantization.kl_divergence < 0.02
    with pytest.raises(TmacError, match="rotates only Llama"):
        run(source, tmp_path / "rotated", rotate=True)


@torch.no_grad()
def test_from_pretrained_reads_others_checkpoints_and_rounds_transposed_layers(tmp_path):
    pairs = [(gptq_model(tmp_path / "a", "gemma4_text"), from_pretrained(tmp_path / "a", table_bits=16))]
    pairs += [(saved(tmp_path / "b", "gpt2", on_grid=True), from_pretrained(tmp_path / "b", bits=4, table_bits=16))]
    for pair in pairs:
        expected, found = (model(torch.arange(3, 60)[None]).logits for model in pair)
        assert (found - expected).norm() < 0.01 * expected.norm()
