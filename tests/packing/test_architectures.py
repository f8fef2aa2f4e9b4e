"""From a checkpoint through llama.cpp on the kernels, against transformers with the same weights."""

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.logits import mean_kl, predictions
from tests.support.models import ENGLISH, MODELS, tiny_bitnet, tiny_model
from tmac_py import TmacError, from_pretrained
from tmac_py.cli import tmac
from tmac_py.devices.local import Host
from tmac_py.formats.model_file import open_model

NOT_FOR_T_MAC = ("mistral", "desc_act", "mixed widths", "BitNet, Microsoft, latent", "BitNet, Microsoft, packed")


@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_transformers(name, tmp_path):
    import torch

    model = (tiny_bitnet if "BitNet" in name else tiny_model)(tmp_path / "checkpoint", **MODELS[name])
    arguments = ["pack", str(tmp_path / "checkpoint"), "-o", str(tmp_path / "model.gguf"), "--embedding-type", "f16"]
    arguments += [] if MODELS[name].get("head") else ["--output-type", "f16"]
    said = CliRunner().invoke(tmac, arguments, catch_exceptions=False).stderr  # here torch is already imported
    packed = open_model(tmp_path / "model.gguf")
    is_marked = {info.type_id > 39 for info in packed.container.tensors if info.name in packed.layouts}
    assert is_marked == {name in NOT_FOR_T_MAC} == {"T-MAC's would misread it" in said}
    tokens, found, log = predictions(Host(), tmp_path / "model.gguf", ENGLISH)
    with torch.no_grad():
        expected = model(torch.from_numpy(tokens).long()).logits.log_softmax(-1).numpy()[:, 64:-1]
    count = 8 if name == "phi-3" else 14 + MODELS[name].get("head", 0)
    assert f"{count} of {count} INT_N tensors are on the lookup-table kernels" in log
    assert abs(mean_kl(expected, found)) <= 0.01
    assert mean_kl(expected, np.roll(found, 1, axis=1)) > 0.1  # the model is sharp enough for that to mean something

    # And back from the GGUF into transformers, where 16-bit tables leave next to no error.
    if "BitNet" in name:
        with pytest.raises(TmacError, match="not read from a GGUF"):
            from_pretrained(tmp_path / "model.gguf")
        return
    returned = from_pretrained(tmp_path / "model.gguf", table_bits=16)(torch.from_numpy(tokens).long())
    assert abs(mean_kl(expected, returned.logits.log_softmax(-1).numpy()[:, 64:-1])) <= 1e-5
