"""What tmac knows of stock blocks, against the `gguf` package's own reading of them."""

import numpy as np
import pytest
from gguf import GGMLQuantizationType, dequantize

from tmac_py.formats.ggml_types import BLOCKS, TYPE_IDS, is_finite

TYPES = (
    "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K TQ1_0 TQ2_0 "
    "IQ1_S IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS"
)


@pytest.mark.parametrize("name", TYPES.split())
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
