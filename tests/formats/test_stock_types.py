"""What tmac knows of stock blocks, against the `gguf` package's own reading of them."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType, dequantize

from tests.support.blocks import OWN_DEQUANTIZERS
from tmac_py.formats.ggml_types import BLOCKS, SCALES_AT, TYPE_IDS, is_finite

TYPES = sorted({"F32", "BF16", *SCALES_AT} - OWN_DEQUANTIZERS.keys())


@pytest.mark.parametrize("name", TYPES)
def test_a_block_is_finite_exactly_when_its_values_are(name):
    """Each two bytes of the middle block in turn have every bit set."""
    size, found = BLOCKS[TYPE_IDS[name]][1], []
    for at in range(size, 2 * size, 2):
        blocks = np.ones(3 * size, np.uint8)
        blocks[at : at + 2] = 255
        with np.errstate(invalid="ignore"):
            expected = np.isfinite(dequantize(blocks, GGMLQuantizationType[name])).all()
        found.append(is_finite(blocks, TYPE_IDS[name]))
        assert found[-1] == expected
    assert not all(found)
