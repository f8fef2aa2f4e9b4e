import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import shared_files
from tmac_py import TmacError, intn


@pytest.mark.parametrize("path", shared_files("golden/intn/*.npz"))
def test_packs_and_unpacks_t_macs_bytes(path):
    g = np.load(path)
    packed = intn.pack(g["codes"], g["scales"], g.get("zeros"), bits=g["bits"], bm=g["bm"], kfactor=g["kfactor"])
    assert packed.dtype == np.uint8 and packed.tobytes() == g["packed"].tobytes()
    sizes = {key: int(g[key]) for key in ("bits", "group_size", "bm", "kfactor")}
    rows, cols = g["codes"].shape
    parts = intn.unpack(g["packed"], rows=rows, cols=cols, zeros="zeros" in g, **sizes)
    for found, name in zip(parts, ("codes", "scales", "zeros"), strict=True):
        np.testing.assert_array_equal(found, g.get(name))


@given(
    st.integers(1, 4), st.integers(1, 2), st.sampled_from([8, 16]), st.integers(1, 3), st.booleans(), st.integers(0, 99)
)
def test_every_value_lies_where_the_documented_formulas_put_it(bits, tiles, kfactor, groups, has_zeros, seed):
    rng, bm = np.random.default_rng(seed), 64 * bits
    rows, cols = 64 * tiles, 64 * groups
    codes, scales = rng.integers(0, 2**bits, (rows, cols)), rng.random((rows, groups), np.float32)
    zeros = rng.random((rows, groups), np.float32) if has_zeros else None
    packed = intn.pack(codes, scales, zeros, bits, bm, kfactor)

    m, k = np.indices(codes.shape)
    for plane in range(bits):
        p, c = m // 8 * 8 * bits + 8 * plane + m % 8, k // 4
        byte = p // bm * (bm * cols // 8) + c // kfactor * (bm * kfactor // 2) + p % bm // 32 * 16 * kfactor
        byte += c % kfactor * 16 + p % 16
        np.testing.assert_array_equal(packed[byte] >> (4 * (p % 32 // 16) + k % 4) & 1, codes >> plane & 1)
    floats, (m, g) = packed[rows * cols * bits // 8 :].view("<f4"), np.indices(scales.shape)
    base, r = (m // 64 * groups + g) * 64, m % 64
    index = 2 * base + 16 * (r // 8) + r % 8 if has_zeros else base + r
    np.testing.assert_array_equal(floats[index], scales)
    if has_zeros:
        np.testing.assert_array_equal(floats[index + 8], zeros)
    back = intn.unpack(packed, rows=rows, cols=cols, bits=bits, group_size=64, zeros=has_zeros, bm=bm, kfactor=kfactor)
    for found, expected in zip(back, (codes, scales, zeros), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"bm": 96}, "bm = 96 does not tile"),
        ({"kfactor": 32}, "kfactor = 32 does not tile"),
        ({"bits": 1}, "which 1 bits cannot hold"),
        ({"bits": 8}, "8-bit weights are not supported"),
        ({"scales": np.ones((2, 64))}, "scales have shape"),
        ({"scales": np.full((64, 2), np.nan)}, "not finite"),
        ({"zeros": np.ones((64, 1))}, "zeros have shape"),
        ({"scales": np.ones(1), "zeros": np.ones(1)}, "single scale cannot have zeros"),
    ],
)
def test_refuses_what_it_cannot_pack(change, words):
    good = {
        "codes": np.full((64, 128), 3),
        "scales": np.ones((64, 2)),
        "zeros": None,
        "bits": 2,
        "bm": 128,
        "kfactor": 16,
    }
    with pytest.raises(TmacError, match=words):
        intn.pack(**good | change)
