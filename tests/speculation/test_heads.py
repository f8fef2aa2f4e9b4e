"""Drafts from a model's own MTP head."""

from dataclasses import replace

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFValue, GGUFValueType

from tests.support.families import gptq_model
from tests.support.models import TOKENS
from tests.support.packing import pack
from tests.support.serving import post, serving
from tests.support.stock import as_float16, quantized
from tmac_py.bench.server_load import NO_DRAFTS
from tmac_py.formats.container import stock_tensor, write_container
from tmac_py.formats.model_file import open_gguf

pytestmark = pytest.mark.slow

WIDTH = 256


def with_a_head(path, output):
    """It mostly guesses the last token again. Only two tokens can win, so it is often right."""
    model = open_gguf(path)
    fields, blocks = dict(model.container.metadata), model.setting("block_count", 0)
    tensors = [model.unchanged(info) for info in model.container.tensors if info.name != "output.weight"]
    last, own = f"blk.{blocks - 1}.", f"blk.{blocks}."
    tensors += [replace(x, name=x.name.replace(last, own)) for x in tensors if x.name.startswith(last)]
    scores = np.random.default_rng(0).standard_normal((TOKENS, WIDTH)) / 1000
    scores[300:302] = np.outer([1000, -1000], scores[300])
    head = {"eh_proj": 100 * np.eye(WIDTH, 2 * WIDTH, WIDTH), "enorm": np.ones(WIDTH), "hnorm": np.ones(WIDTH)}
    for name, x in {"output": scores, **{f"{own}nextn.{name}": x for name, x in head.items()}}.items():
        floats = x.astype(np.float32)
        tensors.append(stock_tensor(f"{name}.weight", x.shape, GGMLQuantizationType.F32, lambda x=floats: [x]))
    for key, value in {"block_count": blocks + 1, "nextn_predict_layers": 1}.items():
        fields[f"qwen35.{key}"] = GGUFValue(value, GGUFValueType.UINT32)
    if kinds := fields.get(key := "qwen35.attention.recurrent_layers"):
        fields[key] = replace(kinds, value=[*kinds.value, False])
    write_container(output, fields, tensors, "Rewriting")
    return output


def test_a_head_drafts_and_changes_no_bit(tmp_path):
    gptq_model(folder := tmp_path / "model", "qwen3_5_text", bits=3, hidden_size=WIDTH, intermediate_size=WIDTH)
    packed = pack(folder, no_check=True, output_type="f16", embedding_type="f16")[0]
    model = with_a_head(quantized(as_float16(packed), "Q4_K_M"), tmp_path / "head.gguf")
    body = {"prompt": [*range(310, 330)], "n_predict": 200, "temperature": 0, "n_probs": 3, "ignore_eos": True}
    with serving(tmp_path, model, "--", "--spec-type", "draft-mtp") as client:
        plain, drafted = (post(client.base_url.port, "/completion", body | x)[2] for x in (NO_DRAFTS, {}))
    assert drafted["completion_probabilities"] == plain["completion_probabilities"]
    assert 0 < drafted["timings"]["draft_n_accepted"] < drafted["timings"]["draft_n"]
    assert "draft_n" not in plain["timings"]
