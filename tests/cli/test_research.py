"""The smaller parts of `tmac_py.research`: listings, logs, speed and how results show."""

import re

import numpy as np
import pytest

from tests.support import ROOT, tmac, tmac_error
from tests.support.weights import trained_weight
from tmac_py import TmacError, research
from tmac_py.bench.products import push_program, time_shape
from tmac_py.bench.settings import bench_settings
from tmac_py.bindings.matmul import padded_int_n


def test_the_public_names():
    assert research.__all__ == [
        *("Comparison", "Evaluation", "Layer", "Plan", "Quantization", "Sensitivity", "Speed", "Training", "Trials"),
        *("compare", "evaluate", "kernel_source", "plot", "quantize", "read_trials", "sensitivity", "speed"),
    ]


@pytest.mark.parametrize(
    ("language", "choices", "expected"),
    [
        ("tvm", {"isa": "avx2"}, r"prim_func[\s\S]*call_llvm_pure_intrin"),
        ("llvm", {"isa": "avx512", "table_bits": 16}, r"_i16\([\s\S]*permvar\.qi"),
        ("asm", {"isa": "neon-i8mm", "part": "prefill", "bits": 4}, "smmla"),
        ("asm", {"isa": "neon", "schedule": "pairs.r16.t2.u1", "zeros": False}, "half_step_pairs_r16_t2_u1_i8:"),
        ("asm", {"part": "tables", "group_size": 32}, r"tmac_\w+_prepare_\w*g32\w*:"),
    ],
)
def test_kernel_source(language, choices, expected):
    assert re.search(expected, research.kernel_source(language, **choices))


def test_the_kernel_command():
    assert "prepare_tables" in tmac("kernel", "--isa", "neon-dotprod", "--bits", 4, "--part", "tables").stdout
    assert "vpshufb" in tmac("kernel", "--isa", "avx2").stdout
    assert "no avx2 schedule dot.r8.t1.u1" in tmac_error("kernel", "--isa", "avx2", "--schedule", "dot.r8.t1.u1")


def test_a_stored_trial_log_as_a_table(tmp_path):
    line = (ROOT / "tests/tuner/version-1.trials.jsonl").read_text()
    ended = '{"version": 1, "run": "0123456789abcdef", "finished": true}\n'
    (tmp_path / "log").write_text(line + ended + line + line[:50])
    trials = research.read_trials(tmp_path / "log")
    found = [tuple(row[key] for key in ("run", "core_name", "step", "status", "median_us")) for row in trials.records()]
    assert found == [(run, "Cortex-A76", "screen", *x) for run in (1, 2) for x in (("ok", 0.905), ("wrong", None))]
    assert "dot.r16.t1.u2.p2048" in str(trials) and "dot.r8" not in str(trials)
    with pytest.raises(TmacError, match="holds no trials"):
        research.read_trials(ROOT / "LICENSE")


@pytest.mark.slow
def test_speed_counts_every_layer(tiny):
    result = research.speed(tiny, threads=1, rounds=1, table_bits=16)
    frame = result.to_frame()
    assert frame.layers.sum() == 14 and result.time_us == pytest.approx((frame.layers * frame.time_us).sum())
    with pytest.raises(TmacError, match="no baseline 'q9'"):
        research.speed(tiny, baseline="q9")


@pytest.mark.slow
def test_speed_gives_the_baseline_of_an_8_bit_layer_its_true_width():
    weight = trained_weight(np.random.default_rng(0), 64, 256, 8, 64)
    conditions = bench_settings("host", None, None, 1, 1)
    spec = padded_int_n(weight)[0].spec
    (row,) = time_shape(conditions, push_program(conditions, [spec]), spec, 1, ["q4_0"], width=256)
    assert (spec.cols, row.bits, row.baseline_bytes) == (512, 8, 64 * 256 * 18 // 32)
    assert [x["shape"] for x in research.speed({"layer": weight}, threads=1, rounds=1).records()] == ["64 x 256"]


def test_names_stay_text_in_a_notebook_and_a_terminal():
    plan = research.Plan({"<script>\x1b[2J": 2}, 64)
    assert "&lt;script&gt;" in plan._repr_html_() and "<script>" not in plan._repr_html_() and "\x1b" not in str(plan)
