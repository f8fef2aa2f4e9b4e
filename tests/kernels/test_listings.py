"""A few kernels as text, so that a change to what is generated is seen."""

from pathlib import Path

import pytest

from tmac_py import research

HERE = Path(__file__).parent
LISTINGS = {
    "avx2-decode.s": {"isa": "avx2", "schedule": "pairs.r32.t1.u1", "bits": 2, "group_size": 64},
    "neon-dotprod-decode.s": {"isa": "neon-dotprod", "schedule": "dot.r8.t1.u1", "bits": 2, "group_size": 64},
    "neon-i8mm-prefill.s": {"isa": "neon-i8mm", "schedule": "direct-mmla.r8.t2.u1", "bits": 2, "group_size": 32},
    "neon-decode.tvm": {"language": "tvm", "isa": "neon", "schedule": "pairs.r8.t1.u1", "bits": 1, "group_size": 32},
}


@pytest.mark.parametrize("name", LISTINGS)
def test_listings(name, tmp_path):
    """After a change that is meant, read the difference and copy the new listing over the old."""
    (tmp_path / name).write_text(text := research.kernel_source(**LISTINGS[name]))
    assert text == (HERE / "listings" / name).read_text(), f"the new listing is {tmp_path / name}"
