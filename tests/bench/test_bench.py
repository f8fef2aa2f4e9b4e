"""`tmac bench` reports what it should. How fast anything is, is never asserted."""

import json
import re
from dataclasses import replace

import pytest

from tests.support import tmac, tmac_error
from tests.support.models import tiny_model
from tmac_py.bench import products
from tmac_py.bench.benchmark import bench_shapes
from tmac_py.bench.peer_builds import stock_program
from tmac_py.bench.results import Samples, make_row
from tmac_py.bench.settings import bench_settings
from tmac_py.codegen.families import search_space
from tmac_py.compiler.host import host_isa
from tmac_py.convert.options import PackOptions
from tmac_py.devices.local import Host
from tmac_py.model.argument import identify
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import LayerShape
from tmac_py.values.scale_format import WITH_ZEROS
from tmac_py.values.schedule import PHASES
from tmac_py.values.specs import WeightSpec

pytestmark = pytest.mark.slow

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
    row = make_row([LayerShape(spec, spec.cols)], 4, 1, "q2_k", ours, theirs, read, False)
    assert (row.speedup, row.bandwidth_fraction, row.gb_per_second, row.read_gb_per_second) == (2, 0.5, 5, 10)
    peaks = [4 * row.operations / taken for taken in ours.nanoseconds]
    batch = make_row([LayerShape(spec, spec.cols)], 4, 1, "q2_k", ours, theirs, read, False, peaks=peaks)
    assert (
        batch.peak_fraction == pytest.approx(0.25)
        and batch.columns()["of int8 peak"] == "25%"
        and not row.peak_fraction
    )
    assert (row.shape, row.time_us, row.operations, row.tokens_per_second) == ("10 x 100", 0.2, 8000, 2e7)


def test_every_peer_in_both_phases_with_a_plot(wide, tmp_path):
    peers = [*GGML_PEERS, "torch_int4"]
    flags = *(f"--baseline={x}" for x in peers), "--tokens=1", "--tokens=512", "--plot", tmp_path / "roof.svg"
    rows = bench(wide, *flags)
    assert [(row["tokens"], row["baseline"]) for row in rows] == [(n, name) for n in (1, 512) for name in peers]
    assert [row["baseline_bytes"] * 8 / 256**2 for row in rows[:5]] == [1.125, 2.0625, 2.625, 3.4375, 4.5]
    assert all(row["speedup"] > 0 and not row["emulated"] for row in rows) and rows[0]["bandwidth_fraction"] > 0
    assert all(bool(row["peak_fraction"]) == (row["tokens"] > 1) for row in rows if row["baseline"] in GGML_PEERS)
    assert all(name in (tmp_path / "roof.svg").read_text() for name in [*peers, "reading", "int8 peak"])


@pytest.mark.parametrize("peer", ["q2_k", "q4_0"])
def test_a_whole_model(wide, peer):
    rows = bench(wide, "--whole-model", "--baseline", peer, "--tokens=1", "--tokens=8", "-t", 1)
    assert [(row["shape"], row["tokens"]) for row in rows] == [("whole model", 1), ("whole model", 8)]
    assert not rows[0]["peak_fraction"] and rows[1]["peak_fraction"] > 0
    assert rows[0]["operations"] < rows[1]["operations"] < 8 * rows[0]["operations"]  # one token gets logits
    assert all(row["tokens_per_second"] > 0 < row["baseline_tokens_per_second"] for row in rows)


def test_a_depth_and_where_the_time_goes(wide):
    empty, deep = (bench(wide, "--whole-model", "--tokens=1", "--depth", n, "-t", 1)[0] for n in (0, 300))
    assert (empty["depth"], deep["depth"]) == (0, 300) and deep["bandwidth_fraction"] > 0
    cache_bytes = 300 * 2 * 2 * 256 * 2  # blocks, keys and values, columns, bytes
    assert deep["bytes"] - empty["bytes"] == deep["baseline_bytes"] - empty["baseline_bytes"] == cache_bytes
    assert {"products, INT_N", "attention", "the rest"} <= set(deep["profile_us"])
    table = tmac("bench", wide, "--whole-model", "--tokens=1", "--tokens=8", "--rounds", 1).stdout
    assert "a decoded token's time" in table and "the time of 8 tokens" in table


def test_a_file_is_timed_whole_first_against_both_of_ggmls_ways(wide, tmp_path):
    table = tmac("bench", wide, "--tokens=1", "--rounds", 1).stdout
    assert re.search(r"(?s)whole model.*The kernels alone, on shapes that hold 100% of the bytes.*256 x 256", table)
    assert [row["shape"] for row in bench(wide, "--kernels-only")] == ["400 x 256", "256 x 256"]
    (peer := tmp_path / "peer").write_text(
        f'#!/bin/sh\n"{stock_program("llama-bench", Host())}" "$@" | tee "$0.json"\n'
    )
    peer.chmod(0o755)
    bench(wide, "--whole-model", "--tokens=8", "--llama-bench", peer)
    assert {bool(test["repack"]) for test in json.loads(peer.with_suffix(".json").read_text())} == {True, False}


def test_the_whole_models_peer_has_nothing_of_ours():
    assert b"tmac:" not in stock_program("llama-bench", Host()).read_bytes()


def test_one_schedule(wide, monkeypatch):
    decode, prefill = (search_space(host_isa(), KernelFormat(4, 64, WITH_ZEROS), x)[-1] for x in PHASES)
    timed, run_rounds = [], products.run_rounds
    monkeypatch.setattr(products, "run_rounds", lambda *given: timed.extend(given[3]) or run_rounds(*given))
    settings = replace(bench_settings("host", None, None, 1, 1), schedule=decode)
    (row,) = bench_shapes(settings, identify(wide), None, PackOptions(), [1], [])
    assert row.speedup > 0 and [text.split("@")[0] for text in timed if ":" not in text] == [str(decode)]
    assert bench(wide, "--schedule", prefill, "--tokens", 16)[0]["speedup"] > 0
    assert "and would not run" in tmac_error("bench", wide, "--schedule", prefill)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--schedule", "fast"], "is not a schedule"),
        (["--schedule", "pairs.r7.t1.u1.p0"], "Try one like"),
        (["--schedule", "pairs.r32.t1.u1.p0", "--whole-model"], "takes its schedules from a kcfg"),
        (["--depth", 5], "Add --whole-model"),
    ],
)
def test_options_that_cannot_apply_are_refused(wide, options, words):
    assert words in tmac_error("bench", wide, *options)


def test_on_a_phone_it_says_that_it_is_emulated(phone, wide):
    table = tmac("bench", wide, "--device", "android").stdout
    assert "256 x 256" in table and "q4_0" in table and "Emulated Test Phone, neon-dotprod kernels: no measure" in table
    assert not phone.machine.processes()
