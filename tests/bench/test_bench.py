"""`tmac bench` reports what it should. How fast anything is, is never asserted."""

import json

import pytest

from tests.support import tmac
from tests.support.models import tiny_model
from tmac_py.bench.results import Samples, make_row
from tmac_py.values.specs import WeightSpec

GGML_PEERS = ["q1_0", "tq2_0", "q2_k", "q3_k", "q4_0"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """One shape, and wide enough for every peer's blocks."""
    folder = tmp_path_factory.mktemp("wide")
    tiny_model(folder / "checkpoint", bits=4, hidden_size=256, num_key_value_heads=4)
    tmac("pack", folder / "checkpoint", "-o", folder / "model.gguf")
    return folder / "model.gguf"


def bench(*arguments):
    return json.loads(tmac("bench", *arguments, "--rounds", 2, "--json").stdout)


def test_ratios_are_of_paired_rounds():
    spec = WeightSpec(rows=10, cols=100, bits=2, group_size=0, zeros=False)
    ours, theirs, read = (
        Samples(1000, [100, 400, 200]),
        Samples(3000, [200, 400, 1000]),
        Samples(8000, [400, 800, 1600]),
    )
    row = make_row([spec], 4, 1, "q2_k", ours, theirs, read, False)
    assert (row.speedup, row.bandwidth_fraction, row.gb_per_second, row.read_gb_per_second) == (2, 0.5, 5, 10)
    assert (row.shape, row.time_us, row.operations, row.tokens_per_second) == ("10 x 100", 0.2, 8000, 2e7)


def test_every_peer_in_both_phases_with_a_plot(wide, tmp_path):
    peers = [*GGML_PEERS, "torch_int4"]
    rows = bench(
        wide, *(f"--baseline={x}" for x in peers), "--tokens=1", "--tokens=512", "--plot", tmp_path / "roof.svg"
    )
    assert [(row["tokens"], row["baseline"]) for row in rows] == [(n, name) for n in (1, 512) for name in peers]
    assert [row["baseline_bytes"] * 8 / 256**2 for row in rows[:5]] == [1.125, 2.0625, 2.625, 3.4375, 4.5]
    assert all(row["speedup"] > 0 and not row["emulated"] for row in rows) and rows[0]["bandwidth_fraction"] > 0
    assert all(name in (tmp_path / "roof.svg").read_text() for name in [*peers, "reading"])


@pytest.mark.parametrize("peer", ["q2_k", "q4_0"])
def test_a_whole_model(wide, peer):
    rows = bench(wide, "--whole-model", "--baseline", peer, "--tokens=1", "--tokens=8", "-t", 1)
    assert [(row["shape"], row["tokens"]) for row in rows] == [("whole model", 1), ("whole model", 8)]
    assert all(row["tokens_per_second"] > 0 < row["baseline_tokens_per_second"] for row in rows)


def test_on_a_phone_it_says_that_it_is_emulated(phone, wide):
    table = tmac("bench", wide, "--device", "android").stdout
    assert "256 x 256" in table and "q4_0" in table and "Emulated Test Phone, neon-dotprod kernels: no measure" in table
    assert not phone.machine.processes()
