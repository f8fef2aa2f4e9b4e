"""The embedding and the output layer."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType, dequantize

from tests.support.models import tiny_model
from tests.support.packing import pack
from tmac_py import TmacError, reference
from tmac_py.convert.stock_types import as_stock_type

Q6_K = GGMLQuantizationType.Q6_K


def test_q6_k_has_the_error_of_six_bits():
    rows = np.random.default_rng(0).standard_normal((64, 512), np.float32)
    rows[1, :256], rows[2, 16:32], rows[3] = 0, 0, rows[3] * 1000
    found = dequantize(as_stock_type(rows, Q6_K, ""), Q6_K)
    assert max(map(reference.nmse, found, rows)) < 5e-4 and not found[1, :256].any() and not found[2, 16:32].any()


@pytest.mark.parametrize(("width", "usual"), [(128, "Q8_0"), (256, "Q6_K")])
def test_defaults(width, usual, tmp_path):
    tiny_model(tmp_path / "model", hidden_size=width, num_hidden_layers=1)
    model, _ = pack(tmp_path / "model", embedding_type="f16" if width == 128 else None)
    types = {info.role: model.type_name(info) for info in model.container.tensors}
    assert (types["token_embd"], types["output"]) == ("F16" if width == 128 else usual, usual)
    if width == 128:
        with pytest.raises(TmacError, match="which Q6_K cannot split"):
            pack(tmp_path / "model", output_type="q6_k")
